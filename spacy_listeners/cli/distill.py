from pathlib import Path
from typing import Annotated, Any

import typer
from wasabi import table

from ..compat.spacy_cli import import_code
from ..errors import check_int
from .common import Code, GpuId, Timeout, say


def distill(
    pipelines: Annotated[
        list[str], typer.Argument(help="The teachers: saved or installed pipelines")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The folder for the student. It must be new or empty"),
    ],
    texts: Annotated[
        Path, typer.Option(help="Raw text: a .txt, .jsonl or .spacy file, or a folder of them")
    ],
    student: Annotated[
        str | None,
        typer.Option(
            help="A Hub id or folder to start from, in place of the first teacher's encoder"
        ),
    ] = None,
    layers: Annotated[int | None, typer.Option(help="Keep only this many of its layers")] = None,
    train: Annotated[
        Path | None, typer.Option(help="Gold data for any of the heads: a .spacy file or a folder")
    ] = None,
    dev: Annotated[Path | None, typer.Option(help="Gold data for the report alone")] = None,
    steps: Annotated[
        int | None, typer.Option(help="Batches of 500 words. By default, four passes over the data")
    ] = None,
    gpu_id: GpuId = -1,
    timeout: Timeout = 60,
    code: Code = None,
) -> None:
    """Train one small shared encoder to serve all the heads of some pipelines."""
    from thinc.api import set_gpu_allocator

    from ..tools.distill.job import Job
    from ..training.ranks import join_ranks

    if steps is not None:
        check_int("--steps", steps, 1, 10**9)
    import_code(code)
    with join_ranks(gpu_id, timeout) as ranks:
        if gpu_id >= 0:
            set_gpu_allocator("pytorch")
        inputs = texts, student, layers, train, dev, steps
        report = Job(pipelines, output, *inputs, ranks, lambda line: say("info", line)).run()
    if report:
        _print(report)
        say("good", f"Wrote {output}")


def _print(report: dict[str, Any]) -> None:
    def percent(value: float | None) -> str:
        return "" if value is None else f"{100 * value:.2f}"

    rows = [
        (
            each["head"],
            each["measure"] + (", against the teacher" if each["teacher"] is None else ""),
            percent(each["teacher"]),
            percent(each["student"]),
        )
        for each in report["heads"]
    ]
    rows.append(("", "words a second", *(f"{each:,.0f}" for each in report["words_per_second"])))  # type: ignore[arg-type]
    rows.append(("", "MB", *(f"{each:,.1f}" for each in report["megabytes"])))  # type: ignore[arg-type]
    header = "Head", "Measure", "Teachers", "Student"
    print(table(rows, header=header, divider=True, aligns=("l", "l", "r", "r"), max_col=80))
