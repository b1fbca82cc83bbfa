from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from wasabi import table

from ..compat.extras import check_torch
from ..compat.spacy_cli import import_code
from ..errors import check_int
from .common import Code, Encoding, GpuId, InputFormat, Timeout, say

FEW_WORDS = 2000


def distill(
    pipelines: Annotated[
        list[str],
        typer.Argument(help="The teachers: pipelines, those of other plugins too, or Hub models"),
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The folder for the student. It must be new or empty"),
    ],
    texts: Annotated[Path, typer.Option(help="Raw text: a file, or a folder of them")],
    student: Annotated[
        str | None,
        typer.Option(
            help="A Hub id or folder to start from. By default a MiniLM, or half of a small teacher"
        ),
    ] = None,
    layers: Annotated[int | None, typer.Option(help="Keep only this many of its layers")] = None,
    train: Annotated[
        Path | None,
        typer.Option(help="Gold data for any of the heads: a labelled file or a folder"),
    ] = None,
    dev: Annotated[Path | None, typer.Option(help="Gold data for the report alone")] = None,
    steps: Annotated[
        int | None,
        typer.Option(help="Batches of 500 words. By default, a few passes over the texts"),
    ] = None,
    lang: Annotated[str, typer.Option("--lang", "-l", help="The language of Hub models")] = "en",
    input_format: InputFormat = None,
    encoding: Encoding = None,
    gpu_id: GpuId = -1,
    timeout: Timeout = 60,
    code: Code = None,
) -> None:
    """Train one small shared encoder to serve all the heads of some pipelines."""
    check_torch("Distilling")
    from thinc.api import set_gpu_allocator

    from ..commands.distill.job import Distillation
    from ..io.options import ReadOptions
    from ..training.ranks import join_ranks

    if steps is not None:
        check_int("--steps", steps, 4, 10**9)
    import_code(code)
    options = ReadOptions(input_format=input_format, encoding=encoding)
    with join_ranks(gpu_id, timeout) as ranks:
        if gpu_id >= 0:
            set_gpu_allocator("pytorch")
        inputs = texts, student, layers, train, dev, steps, lang, options
        show = (lambda line: None) if ranks.rank else partial(say, "info")
        meta = Distillation(pipelines, output, *inputs, ranks, show).run()
    if meta:
        _print(meta["distillation"])
        say("info", meta["description"])
        if new_heads := meta["distillation"]["new_heads"]:
            say("info", f"These are now heads of spacy-listeners: {', '.join(new_heads)}")
        say("good", f"Wrote {output}, as {meta['lang']}_{meta['name']} {meta['version']}")
        say("info", "`listeners compact --precision int8` makes it smaller and faster still")


def _print(report: dict[str, Any]) -> None:
    def percent(value: float | None) -> str:
        return "-" if value is None else f"{100 * value:.2f}"

    heads = report["heads"]
    rows = [
        [
            each["head"],
            each["measure"] + (", against the teacher" if each["teacher"] is None else ""),
            f"{each['words']:,}",
            percent(each["teacher"]),
            percent(each["student"]),
        ]
        for each in heads
    ]
    rows.append(["", "words a second", "", *(f"{n:,.0f}" for n in report["words_per_second"])])
    rows.append(["", "MB, as saved", "", *(f"{n:,.1f}" for n in report["megabytes"])])
    header = "Head", "Measure", "Words", "Teachers", "Student"
    print(table(rows, header=header, divider=True, aligns=("l", "l", "r", "r", "r"), max_col=80))
    for head in dict.fromkeys(each["head"] for each in heads if each["student"] is None):
        say(
            "warn",
            f"{head} has no score, because the scored texts hold nothing for it to find. It may "
            "not have learned: give --texts in which it finds something, and --dev.",
        )
    if min(each["words"] for each in heads) < FEW_WORDS:
        say(
            "warn", f"A score on under {FEW_WORDS:,} words says little. Give more --texts or --dev."
        )
