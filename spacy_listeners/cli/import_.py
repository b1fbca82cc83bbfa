import sys
from pathlib import Path
from typing import Annotated

import typer
from wasabi import msg

from ..compat.spacy_cli import import_code
from .common import Code, Pipeline, Target, say


def import_(
    source: Pipeline,
    target: Target,
    check: Annotated[
        Path | None,
        typer.Option(help="Run both pipelines on these texts (.txt, .jsonl or .spacy) and compare"),
    ] = None,
    python: Annotated[
        str,
        typer.Option(help="For --check: the Python that has the old plugin", show_default=False),
    ] = sys.executable,
    precision: Annotated[str, typer.Option(help="auto, fp32, bf16 or int8")] = "auto",
    code: Code = None,
) -> None:
    """Convert a pipeline of spacy-transformers or spacy-curated-transformers."""
    from ..data.corpus import read_texts
    from ..files import find_pipeline, new_folder
    from ..tools.agreement import compare, observe_in
    from ..tools.convert.importer import import_pipeline

    import_code(code)
    folder = find_pipeline(source)
    texts = read_texts(check) if check else []
    with new_folder(target, outside=folder) as new:
        report = import_pipeline(folder, new, precision)
        if check:
            say("info", f"Running both pipelines on {len(texts):,} texts")
            before = observe_in(python, source, texts, code)
            after = observe_in(sys.executable, str(new), texts, code)
    for line in report:
        print(line)
    if check:
        rows = [
            (head, attribute, f"{same / total:.2%}", f"{total - same:,} of {total:,}")
            for (head, attribute), (same, total) in compare(before["heads"], after["heads"]).items()
        ]
        msg.table(rows, header=("Component", "Sets", "Agreement", "Differ"), divider=True)
        print(f"Speed: {before['seconds'] / after['seconds']:.2f}x, at precision {precision}")
        if precision != "fp32" and any(not row[-1].startswith("0 ") for row in rows):
            say("info", "--precision fp32 gives the closest agreement")
    say("good", f"Wrote {target}")
