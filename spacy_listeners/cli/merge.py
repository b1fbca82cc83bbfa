from pathlib import Path
from typing import Annotated

import spacy
import typer

from ..compat.spacy_cli import import_code
from ..errors import ListenersError
from .common import Code, say


def merge(
    pipelines: Annotated[list[str], typer.Argument(help="Saved or installed pipelines, in order")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder to write. It must be new or empty")
    ],
    rename: Annotated[
        bool, typer.Option("--rename", help="Number a component or category whose name is taken")
    ] = False,
    code: Code = None,
) -> None:
    """Put the components of several pipelines into one, and verify that they predict the same."""
    from ..commands import merge as merging
    from ..commands.replace import sample_texts
    from ..files import carry_licences, check_new_folder, find_pipeline, megabytes, new_folder
    from ..heads.agreement import check_unchanged, observe

    if len(pipelines) < 2:
        raise ListenersError("Name at least two pipelines to merge.")
    import_code(code)
    for pipeline in pipelines:
        check_new_folder(output, outside=find_pipeline(pipeline))
    sources = [spacy.load(pipeline) for pipeline in pipelines]
    categories = merging.separate_categories(pipelines, sources, rename)
    texts = sample_texts(sources[0])
    before = [observe(each, texts, each.component_names, exact=True) for each in sources]
    nlp, names = merging.merge(pipelines, sources, rename)
    with new_folder(output) as folder:
        nlp.to_disk(folder)
        carry_licences(list(map(find_pipeline, pipelines)), folder)
        saved = spacy.load(folder)
        for recorded, own in zip(before, names, strict=True):
            check_unchanged(recorded["heads"], saved, texts, own)
        disturbed = merging.disturbed(saved, names, texts)

    for pipeline, own, labels in zip(pipelines, names, categories, strict=True):
        listed = [old if old == new else f"{old} as {new}" for old, new in own.items()]
        listed += [f"the category {old} as {new}" for old, new in labels.items()]
        say("info", f"From {pipeline}: {', '.join(listed)}")
    if disturbed:
        say(
            "warn",
            f"{', '.join(disturbed)}: another pipeline's components set annotation that these set "
            "or read. To get exactly what one pipeline gave, disable the others' components.",
        )
    say("good", f"Wrote {output}: {megabytes(output):,.1f} MB")
