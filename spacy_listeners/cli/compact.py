from typing import Annotated

import spacy
import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, Pipeline, Target, load, say


def compact(
    context: typer.Context,
    pipeline: Pipeline,
    target: Target,
    precision: Annotated[
        str | None,
        typer.Option(help="int8 stores a quarter of the bytes, for serving only"),
    ] = None,
    code: Code = None,
) -> None:
    """Write a pipeline with each distinct tensor once, in a file that processes share."""
    from ..commands.compact import round_to_int8, write_compact
    from ..commands.replace import sample_texts
    from ..files import carry_licences, find_pipeline, megabytes, new_folder
    from ..heads.agreement import check_unchanged, observe

    if precision not in (None, "int8"):
        raise ListenersError(
            f"--precision is {precision!r}. Write int8, or leave it out to keep the fp32 weights."
        )
    import_code(code)
    source = find_pipeline(pipeline)
    with new_folder(target, outside=source) as folder:
        nlp = load(pipeline, context)
        if precision:
            round_to_int8(nlp)
        write_compact(nlp, folder)
        carry_licences([source], folder)
        texts = sample_texts(nlp)[:3]
        check_unchanged(observe(nlp, texts, exact=True)["heads"], spacy.load(folder), texts)
    say("good", f"Wrote {target}: {megabytes(target):,.1f} MB, from {megabytes(source):,.1f} MB")
