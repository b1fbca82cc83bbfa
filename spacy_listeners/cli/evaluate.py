"""`listeners evaluate`: score a pipeline on labelled files, and print one screen of the report."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import spacy
import typer
from wasabi import table

from ..compat.spacy_cli import import_code
from ..errors import ListenersError, check_number
from .common import (
    Code,
    Encoding,
    Force,
    InputFormat,
    LabelColumn,
    LabelSeparator,
    Pipeline,
    Repair,
    TextColumn,
    check_new_file,
    inform,
    load,
    say,
)

N_LISTED = 3
IN_CONLL = ("tags", "parts of speech", "morphology", "lemmas", "dependencies", "sentences")
"""The tasks that the CoNLL metrics cover too. For a treebank, they share one line."""


def evaluate(
    context: typer.Context,
    pipeline: Pipeline,
    data: Annotated[Path, typer.Argument(help="A labelled file or a folder of them")],
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output", "-o", help="A .json or .html file for the report. Repeat for both"
        ),
    ] = None,
    against: Annotated[str | None, typer.Option(help="Another pipeline to compare with")] = None,
    target_precision: Annotated[
        float | None,
        typer.Option(help="Find a classifier's threshold for this precision, such as 0.98"),
    ] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    repair: Repair = False,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    force: Force = False,
    code: Code = None,
) -> None:
    """Show how good a pipeline is, where it is wrong, and whether another is better."""
    from ..commands.evaluate import report as reporting
    from ..files import write_file
    from ..io.options import ReadOptions

    if target_precision is not None:
        check_number("--target-precision", target_precision, 0, 1)
    for path in output or ():
        if path.suffix.lower() not in (".json", ".html"):
            raise ListenersError(f"--output is {path}. Its name must end in .json or .html.")
        if path.suffix.lower() == ".html" and not find_spec("matplotlib"):
            raise ListenersError("HTML needs matplotlib: pip install 'spacy-listeners[report]'")
        check_new_file(path, force, data, pipeline, against, code)
    import_code(code)
    precisions = reporting.PRECISIONS if target_precision is None else [target_precision]
    candidates = [reporting.Candidate(pipeline, load(pipeline, context), precisions)]
    if against:
        candidates.append(reporting.Candidate(against, spacy.load(against)))
    options = ReadOptions(
        text_column, label_column, label_separator, repair, input_format, encoding
    )
    report = reporting.evaluate(candidates, data, options, inform)

    _print(report)
    for path in output or ():
        if path.suffix.lower() == ".html":
            from ..commands.evaluate.page import render

            text = render(report)
        else:
            text = json.dumps(report, ensure_ascii=False, indent=1)
        write_file(path, [text.encode("utf-8", "backslashreplace")])
        say("good", f"Wrote {path}")


def _print(report: dict[str, Any]) -> None:
    from ..commands.evaluate.wording import changes, score_table, thresholds, warnings

    print(f"{report['data']}: {report['documents']:,} documents, {report['words']:,} words")
    tasks = [each for each in report["tasks"] if not (report["conll"] and each["name"] in IN_CONLL)]
    header, *rows = score_table(report, tasks)
    print(table(rows, header=header, divider=True, max_col=40))
    if report["conll"]:
        scores = ((k, v["value"]) for k, v in report["intervals"].items() if k in report["scores"])
        print("By spaCy's rules:", ", ".join(f"{key} {100 * value:.2f}" for key, value in scores))
    for task in tasks:
        if lines := [*_details(task), *thresholds(task)]:
            print(task["name"].capitalize(), *lines, sep="\n  ")
    if report["against"]:
        print(changes(report))
    for sentence, labels in warnings(report):
        say("warn", f"{sentence}: " + ", ".join(f"{label!r:.60} ({n:,})" for label, n in labels))


def _details(task: dict[str, Any]) -> Iterator[str]:
    known = (row for row in task["labels"] if row["label"] not in task["unknown_labels"])
    weakest = [row for row in known if row["gold"] and row["f"] < 1][:N_LISTED]
    lists = {
        "Errors": [f"{n:,} {kind}" for kind, n in task["error_kinds"].items()],
        "Weakest F": [f"{r['label']!r} {100 * r['f']:.1f} (of {r['gold']:,})" for r in weakest],
        "Confused": [
            f"{each['gold']!r} as {each['predicted']!r} ({each['count']:,})"
            for each in task["confusions"][:N_LISTED]
        ],
    }
    return (f"{title}: {', '.join(items)}" for title, items in lists.items() if items)
