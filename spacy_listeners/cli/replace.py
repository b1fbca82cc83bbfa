from pathlib import Path
from typing import Annotated

import spacy
import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, Encoding, InputFormat, Pipeline, Target, load, say, split_names


def replace(
    context: typer.Context,
    pipeline: Pipeline,
    target: Target,
    heads: Annotated[
        str, typer.Option(help="The heads to replace, with commas. By default, all that listen")
    ] = "",
    only: Annotated[
        bool, typer.Option("--only", help="Keep only the components that --heads names")
    ] = False,
    check: Annotated[Path | None, typer.Option(help="Verify on this file's texts too")] = None,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    code: Code = None,
) -> None:
    """Give heads their own copies of the encoder, and verify that they predict the same."""
    from ..commands import replace as detach
    from ..files import carry_licences, find_pipeline, new_folder
    from ..heads.agreement import changed_heads, check_unchanged, observe
    from ..io.corpus import read_texts
    from ..io.options import ReadOptions
    from ..listeners.component import shared_encoders

    import_code(code)
    named = split_names(heads)
    if only and not named:
        raise ListenersError("--only needs --heads. Name the components to keep.")
    with new_folder(target, outside=find_pipeline(pipeline)) as folder:
        nlp = load(pipeline, context)
        chosen = detach.listening_heads(nlp, named or nlp.component_names)
        if not only and (not chosen or set(named) - set(chosen)):
            listening = detach.listening_heads(nlp, nlp.component_names)
            raise ListenersError(
                f"Set --heads to some of those that listen: {', '.join(listening)}."
                if listening
                else "No component listens to a spacy-listeners encoder, so there is nothing to "
                "replace. If the pipeline has another plugin's, run `listeners import` first."
            )
        options = ReadOptions(input_format=input_format, encoding=encoding)
        texts = detach.sample_texts(nlp) + (read_texts(check, options) if check else [])
        unwanted = [name for name in nlp.component_names if only and name not in named]
        others = [n for n in nlp.pipe_names if n in unwanted and n not in shared_encoders(nlp)]
        running = {*nlp.pipe_names, *chosen}
        whole = before = observe(nlp, texts, running, exact=True)["heads"]
        if others:
            before = observe(nlp, texts, running - set(others), exact=True)["heads"]
        removed = detach.detach(nlp, chosen, unwanted)
        nlp.to_disk(folder)
        carry_licences([find_pipeline(pipeline)], folder)
        check_unchanged(before, spacy.load(folder), texts)

    if chosen:
        say("good", f"Replaced {', '.join(chosen)}: the same output on {len(texts):,} texts")
    if removed:
        say("info", f"Removed {', '.join(removed)}")
    if not shared_encoders(nlp):
        say("info", "Without a shared encoder, nothing sets doc.tensor")
    if affected := changed_heads(whole, before):
        say(
            "warn",
            f"Without {', '.join(others)}, the predictions of {', '.join(affected)} differ. Add "
            "what they depend on, such as the source of sentence boundaries, to --heads.",
        )
    say("good", f"Wrote {target}")
