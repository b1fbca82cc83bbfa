"""`listeners init`: write a training config."""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_int
from .common import (
    Code,
    Encoding,
    Force,
    InputFormat,
    LabelColumn,
    LabelSeparator,
    Repair,
    TextColumn,
    check_new_file,
    inform,
    say,
    split_names,
)


def init(
    output: Annotated[Path, typer.Argument(help="The config to write, or - for stdout")],
    pipeline: Annotated[
        str | None,
        typer.Option(
            "--pipeline",
            "-p",
            help="The heads, with commas. By default those for --train, or tagger,parser,ner",
        ),
    ] = None,
    lang: Annotated[
        str | None,
        typer.Option("--lang", "-l", help="The language. By default that of --source or --train"),
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            help="A Hugging Face Hub id or a folder. By default a small one for the language"
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(help="A trained pipeline, to add heads to or to train its own further"),
    ] = None,
    copy: Annotated[
        str | None,
        typer.Option(
            help="What a new head trains of the source's encoder: frozen, top1, top2, lora or full"
        ),
    ] = None,
    train: Annotated[
        Path | None,
        typer.Option(help="A labelled file or a folder of them, to fit the heads and schedule to"),
    ] = None,
    dev: Annotated[
        Path | None, typer.Option(help="Labelled files to score on. By default a tenth of --train")
    ] = None,
    texts: Annotated[
        Path | None,
        typer.Option(help="Raw texts, to keep their pieces and to rehearse a source's heads on"),
    ] = None,
    whole_vocabulary: Annotated[
        bool, typer.Option("--whole-vocabulary", help="Don't trim a multilingual encoder's pieces")
    ] = False,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    repair: Repair = False,
    steps: Annotated[
        int | None, typer.Option(help="Batches to train on. By default to fit --train, or 2000")
    ] = None,
    stock_heads: Annotated[
        bool, typer.Option("--stock-heads", help="Write spaCy's own heads in place of ours")
    ] = False,
    force: Force = False,
    code: Code = None,
) -> None:
    """Write a complete training config."""
    from ..io.options import ReadOptions
    from ..training.recipe.config import make_config

    if steps is not None:
        check_int("--steps", steps, 1, 10**9)
    import_code(code)
    if texts and not texts.exists():
        raise ListenersError(f"{texts} does not exist. Check the path after --texts.")
    check_new_file(output, force, train, dev, texts, source, checkpoint, code)
    config, further = make_config(
        lang=lang,
        heads=None if pipeline is None else split_names(pipeline),
        checkpoint=checkpoint,
        source=source,
        steps=steps,
        train=train,
        dev=dev,
        options=ReadOptions(
            text_column, label_column, label_separator, repair, input_format, encoding
        ),
        copy=copy,
        stock_heads=stock_heads,
        texts=texts,
        whole_vocabulary=whole_vocabulary,
        show=inform,
    )
    if str(output) == "-":
        print(config.to_str(interpolate=False))
        return
    config.to_disk(output, interpolate=False)
    say("good", f"Wrote {output}, for {', '.join(config['nlp']['pipeline'])}")
    for head in further:
        say("info", head.describe())
    training = config["training"]
    say(
        "info",
        f"It trains on {training['max_steps']:,} batches of {training['batcher']['size']:,} words",
    )
    if not dev:
        say("info", "A tenth of the corpus is held out to score on, unless you set --paths.dev")
    for name, block in config["components"].items():
        if size := block.get("suggester", {}).get("max_size"):
            say("info", f"{name} sees spans of up to {size} tokens: `max_size` sets that")
    paths = "" if train else " --paths.train train.spacy"
    paths += " --paths.kb kb" if "kb" in config["paths"] else ""
    name = "added" if source else "trained"
    names = (f"{name}-{n}" if n > 1 else name for n in count(1))
    # Suggest a folder that doesn't exist, because `spacy train` overwrites its output.
    folder = next(each for each in names if not Path(each).exists())
    print(f"python -m spacy train {shlex.quote(str(output))} --output {folder}{paths}")
