"""The report as one HTML file that needs no network and runs no script."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from . import wording
from .task import CONTEXT
from .wording import Report

STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "svg.fonttype": "none",
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
}


def render(report: Report) -> str:
    """The page. Jinja escapes all users' text, and the charts hold none."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda value: f"{100 * value:.1f}"
    environment.filters["number"] = "{:,}".format
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(report=report, wording=wording, charts=_charts, context=CONTEXT)


def _charts(task: Report) -> dict[str, str]:
    """The task's charts, as addresses that hold the picture, by their captions."""
    drawings: dict[str, Callable[[Axes, Report], None]] = {}
    if len(task["labels"]) > 1:
        drawings["Are rare labels the weak ones?"] = _draw_labels
    if "calibration" in task:
        drawings["Can its probabilities be trusted?"] = _draw_calibration
        drawings["What does a threshold gain?"] = _draw_coverage
    charts = {}
    for caption, draw in drawings.items():
        with matplotlib.rc_context(STYLE):
            figure, picture = Figure((3.6, 2.7), layout="constrained"), io.BytesIO()
            draw(axes := figure.add_subplot(), task)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            figure.savefig(picture, format="svg", metadata={"Date": None})
        charts[caption] = (
            f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
        )
    return charts


def _draw_labels(axes: Axes, task: Report) -> None:
    rows = [row for row in task["labels"] if row["gold"]]
    axes.scatter([row["gold"] for row in rows], [row["f"] for row in rows], s=18, alpha=0.6)
    axes.set(xlabel="Times that a label is in the file", ylabel="F", ylim=(-0.03, 1.03))


def _draw_calibration(axes: Axes, task: Report) -> None:
    bins = task["calibration"]["bins"]
    largest = max(each["count"] for each in bins)
    sizes = [10 + 150 * (each["count"] / largest) ** 0.5 for each in bins]
    axes.plot([0, 1], [0, 1], "--", color="0.7", zorder=0)
    axes.scatter([each["probability"] for each in bins], [each["right"] for each in bins], sizes)
    axes.set(xlabel="Probability (a larger dot holds more)", ylabel="Right")


def _draw_coverage(axes: Axes, task: Report) -> None:
    curve = task["coverage"]
    axes.plot(
        [each["coverage"] for each in curve], [each["precision"] for each in curve], ".-", ms=2
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=wording.covered(task).capitalize(), ylabel="Right")
