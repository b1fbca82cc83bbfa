"""A table and a chart of accuracy against speed, for English pipelines beside en_core_web_sm.

Each argument is LABEL=FOLDER, for an EWT pipeline in int8 that also finds entities. Run it under
`taskset -c 0`.
"""

import os
import sys
from pathlib import Path
from unittest import mock

import spacy

from spacy_listeners.files import megabytes
from spacy_listeners.native.extension import VARIABLE, kernel_name

from .chart import Point, scatter
from .evaluate import conll_scores
from .measure import DEV, WEB_SM, in_turns
from .report import PAGE, machine, publish, table
from .treebanks import timer

PUBLISHED = {"Stanza, published": 86.8, "UDPipe 2, published": 89.9}
"""On EWT's test set, in UD 2.12 and 2.17."""
SHOWN = ("Sentences", "UPOS", "Lemmas", "LAS")
KERNELS = (kernel_name(), "avx2")
TIMED_DOCUMENTS = slice(None, None, 3)


def measure(folders):
    """Each pipeline's scores, its speed with each kernel, and en_core_web_sm's under `None`."""
    scores, timers = {}, {None: timer(spacy.load(WEB_SM), DEV, TIMED_DOCUMENTS)}
    for label, folder in folders.items():
        scores[label] = conll_scores(folder, DEV)
        for kernel in KERNELS:
            with mock.patch.dict(os.environ, {VARIABLE: kernel}):  # Loading fixes the kernel.
                timers[label, kernel] = timer(spacy.load(folder), DEV, TIMED_DOCUMENTS)
    return scores, in_turns(timers, 3)


def report(folders, scores, speeds):
    rows = [
        [
            label,
            *(f"{scores[label][key]:.1f}" for key in SHOWN),
            f"{megabytes(Path(folder)):.1f}",
            *(f"{speeds[label, kernel] / speeds[None]:.2f}×" for kernel in KERNELS),
        ]
        for label, folder in folders.items()
    ]
    header = ["", *SHOWN, "MB", *(f"`{kernel}`" for kernel in KERNELS)]
    peer = f"en_core_web_sm made {speeds[None]:,.0f} words a second."
    publish("overview", f"{table(header, rows)}\n\n{peer} {machine()}")
    chart = scatter(
        "Parsing English from raw text on one core, in int8 (UD EWT)",
        "Points: our pipelines, on the development set. Lines: other parsers, on the test set.",
        [Point(label, speeds[label, KERNELS[0]], each["LAS"]) for label, each in scores.items()],
        PUBLISHED,
        {"en_core_web_sm's speed": speeds[None]},
    )
    PAGE.with_name("overview.svg").write_text(chart, "utf-8")


if __name__ == "__main__":
    folders = dict(argument.rsplit("=", 1) for argument in sys.argv[1:])
    report(folders, *measure(folders))
