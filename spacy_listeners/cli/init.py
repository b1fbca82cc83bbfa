import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_int
from .common import Code, say, split_names


def init(
    output: Annotated[Path, typer.Argument(help="The config to write, or - for stdout")],
    pipeline: Annotated[
        str, typer.Option("--pipeline", "-p", help="The heads, with commas")
    ] = "tagger,parser,ner",
    lang: Annotated[
        str | None,
        typer.Option("--lang", "-l", help="The language. By default the source's, or en"),
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="A Hugging Face Hub id or a folder")
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="A trained pipeline to add the heads to, without changing it")
    ] = None,
    steps: Annotated[int, typer.Option(help="How many batches of 1,000 words to train on")] = 2000,
    force: Annotated[bool, typer.Option("--force", "-F", help="Overwrite the file")] = False,
    code: Code = None,
) -> None:
    """Write a complete training config."""
    from ..tools.recipe import LONGEST_SPAN, make_config

    check_int("--steps", steps, 1, 10**9)
    import_code(code)
    if output.exists() and not force:
        raise ListenersError(f"{output} exists already. Name another file, or add --force.")
    config = make_config(lang, split_names(pipeline), checkpoint, source, steps)
    if str(output) == "-":
        print(config.to_str(interpolate=False))
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    config.to_disk(output, interpolate=False)
    say("good", f"Wrote {output}, for {', '.join(config['nlp']['pipeline'])}")
    for name, block in config["components"].items():
        if "max_size" in block.get("suggester", {}):
            say("info", f"{name} sees spans of up to {LONGEST_SPAN} tokens: `max_size` sets that")
    paths = "--paths.train train.spacy --paths.dev dev.spacy"
    paths += " --paths.kb kb" if "kb" in config["paths"] else ""
    print(f"python -m spacy train {shlex.quote(str(output))} --output trained {paths}")
