from typing import Annotated

import typer

from ..compat.spacy_cli import import_code
from .common import Code, Pipeline, Target, load, say


def export(
    context: typer.Context,
    pipeline: Pipeline,
    target: Target,
    component: Annotated[
        str | None, typer.Option(help="The shared encoder, or a head to write with its encoder")
    ] = None,
    code: Code = None,
) -> None:
    """Write an encoder as a Hugging Face folder, with its classifier or its pooling."""
    from ..files import new_folder
    from ..interop import to_hub

    import_code(code)
    with new_folder(target) as folder:
        report = to_hub.export(load(pipeline, context), component, folder)
    for line in report:
        print(line)
    say("good", f"Wrote {target}")
