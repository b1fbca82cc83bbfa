from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from .common import Code, Pipeline, Target, load, say


def export(
    context: typer.Context,
    pipeline: Pipeline,
    target: Target,
    component: Annotated[
        str | None, typer.Option(help="The shared encoder, or a head that has its own")
    ] = None,
    code: Code = None,
) -> None:
    """Write an encoder as a Hugging Face folder, with any adapters merged."""
    from ..files import new_folder
    from ..tools.convert.exporter import find_encoder, write_checkpoint

    import_code(code)
    with new_folder(target) as folder:
        write_checkpoint(find_encoder(load(pipeline, context), component), folder)
    say("good", f"Wrote {target}")
