"""The parts of a report that the terminal and the HTML page word alike."""

from collections.abc import Iterator
from typing import Any

N_NAMED = 10
"""How many unknown labels a warning names. The JSON report has all."""
Report = dict[str, Any]


def score_table(report: Report, tasks: list[Report]) -> list[list[str]]:
    """A header, a row for each of the tasks' measures in percent, and the size and the speed."""
    other = report["against"]
    sides = [report, other] if other else [report]
    rows = [
        ["", "This (95% interval)", "Other", "Difference"]
        if other
        else ["", "Score (95% interval)"]
    ]
    for measure in (measure for task in tasks for measure in task["measures"]):
        row = [measure, *(_interval(side["intervals"].get(measure)) for side in sides)]
        if other:
            row.append(_difference(other["differences"].get(measure)))
        rows.append(row)
    for title, key, form in (
        ("MB", "megabytes", ",.1f"),
        ("Words a second", "words_per_second", ",.0f"),
    ):
        ratio = [f"{report[key] / other[key]:.2f} times"] if other else []
        rows.append([title, *(format(side[key], form) for side in sides), *ratio])
    return rows


def _interval(estimate: Report | None, sign: str = "") -> str:
    if not estimate:
        return "-"
    value = f"{100 * estimate['value']:{sign}.2f}"
    if estimate["low"] is None:
        return value
    return f"{value} ({100 * estimate['low']:{sign}.1f} to {100 * estimate['high']:{sign}.1f})"


def _difference(estimate: Report | None) -> str:
    """The difference, with a verdict if its interval leaves out 0."""
    low, high = (estimate and estimate[key] or 0 for key in ("low", "high"))
    return _interval(estimate, "+") + (" better" if low > 0 else " worse" if high < 0 else "")


def changes(report: Report) -> str:
    other = report["against"]
    counts = other["changed"]
    if not any(counts.values()):
        return f"No document differs from {other['pipeline']}."
    verdicts = ", ".join(f"{n:,} {verdict}" for verdict, n in counts.items())
    return f"{sum(counts.values()):,} documents differ from {other['pipeline']}: {verdicts}."


def covered(task: Report) -> str:
    """What a classifier's coverage is a share of."""
    return "true labels found" if task["multi_label"] else "texts answered"


def thresholds(task: Report) -> Iterator[str]:
    """What a classifier's probabilities are worth, and what each threshold gives."""
    if "calibration" not in task:
        return
    yield f"Probabilities are off by {100 * task['calibration']['error']:.1f} points on average"
    goals = {
        f"For {100 * each['target']:g}% precision": each["reached"] for each in task["thresholds"]
    }
    if task["own_threshold"]:
        goals["As the pipeline is set"] = task["own_threshold"]
    for goal, point in goals.items():
        if point:
            gives = f"{point['precision']:.1%} right, {point['coverage']:.1%} of {covered(task)}"
            yield f"{goal}, threshold = {point['threshold']:g}: {gives}"
        else:
            yield f"{goal}, no threshold is enough"
    if task["own_threshold"] and not task["multi_label"]:
        yield "Accuracy and errors count the best label, also where it is below that threshold"


def warnings(report: Report) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """The file's labels that a pipeline doesn't know: a sentence, and labels with their counts."""
    found = []
    for task in report["tasks"]:
        effect = "are left out" if task.get("multi_label") else "count as errors"
        found.append((f"Unknown labels {effect} in the {task['name']}", task["unknown_labels"]))
    for side in filter(None, [report, report["against"]]):
        for name, unknown in side["not_scored"].items():
            found.append((f"{side['pipeline']} knows no label of the {name}", unknown))
    for sentence, counts in found:
        if counts:
            cut = f". The commonest {N_NAMED} of {len(counts):,}" * (len(counts) > N_NAMED)
            total = sum(counts.values())
            yield f"{sentence} ({total:,} in all){cut}", list(counts.items())[:N_NAMED]
