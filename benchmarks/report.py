"""Printing results, and writing them into docs/benchmarks.md."""

import os
import re
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"


def table(header, rows):
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def publish(name, text):
    """Print the text, and put it in the page between the markers of the benchmark `name`."""
    print(text)
    start, end = f"<!-- benchmarks.{name} writes this. -->\n", "<!-- End. -->"
    before, rest = PAGE.read_text("utf-8").split(start)
    PAGE.write_text(f"{before}{start}\n{text}\n\n{rest[rest.index(end) :]}", "utf-8")


def machine():
    """The CPU, the cores that this process may use, and our version, as a sentence."""
    info = Path("/proc/cpuinfo").read_text()
    name, family = (re.search(rf"{key}\s*: (.*)", info)[1] for key in ("model name", "cpu family"))
    name += " (Zen 5)" * (name.startswith("AMD") and family == "26")
    n_cores = len(os.sched_getaffinity(0))
    cores = "one core" if n_cores == 1 else f"{n_cores} cores"
    return f"Version {version('spacy-listeners')}, on {cores}: {name}."
