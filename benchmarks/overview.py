"""A table and a chart: accuracy and speed of EWT pipelines, in turns with the other plugins.

Each argument is LABEL=FOLDER, for a pipeline in int8. The first must be on roberta-base, as the
other plugins are. Run it under `taskset -c 0`.
"""

import sys
from functools import partial
from pathlib import Path

import spacy

from spacy_listeners.files import megabytes

from .chart import Point, scatter
from .evaluate import conll_scores
from .measure import DEV, WEB_SM, in_turns, read_workloads
from .report import PAGE, machine, publish, table
from .speed import PEERS, ROBERTA, best_batch_size, contenders
from .treebanks import SHOWN, words_per_second

PUBLISHED = {"Stanza, published": 86.8, "UDPipe 2, published": 89.9}
"""On EWT's test set, in UD 2.12 and 2.17."""
SMALL = "en_core_web_sm"


def measure(folders):
    """Each pipeline's scores, and everyone's words a second."""
    pipelines = {label: spacy.load(folder) for label, folder in folders.items()}
    scores = {label: conll_scores(folders[label], DEV, nlp) for label, nlp in pipelines.items()}
    pipelines[SMALL] = spacy.load(WEB_SM)
    conll_scores(WEB_SM, DEV, pipelines[SMALL])  # Warms its tokenizer's cache, like the others'.
    texts = read_workloads()["documents"]
    jobs = {label: partial(words_per_second, nlp, texts) for label, nlp in pipelines.items()}
    with contenders(ROBERTA, {}) as asks:
        for peer, ask in asks.items():
            jobs[peer] = partial(ask, "pipe", "documents", best_batch_size(ask, "documents"))
        return scores, in_turns(jobs, 3)


def report(folders, scores, speeds):
    base, rows = max(speeds[peer] for peer in PEERS), []
    for label, speed in speeds.items():
        is_ours = label in scores
        figures = [f"{scores[label][key]:.2f}" if is_ours else "" for key in SHOWN]
        size = f"{megabytes(Path(folders[label])):.0f}" if is_ours else ""
        rows.append([label, *figures, size, f"{speed:,.0f} ({speed / base:.1f}×)"])
    publish("overview", f"{table(['', *SHOWN, 'MB', 'Words a second'], rows)}\n\n{machine()}")

    points = [Point(label, speeds[label], each["LAS"], True) for label, each in scores.items()]
    points += [Point(peer, speeds[peer], points[0].score, False) for peer in PEERS]
    chart = scatter(
        "Parsing English from raw text on a CPU, in int8 (UD EWT, development set)",
        "○ The other plugins' speed on roberta-base, drawn at our accuracy on it. "
        "Published: test set.",
        points,
        PUBLISHED,
        {f"{SMALL}'s speed": speeds[SMALL]},
    )
    PAGE.with_name("overview.svg").write_text(chart, "utf-8")


if __name__ == "__main__":
    folders = dict(argument.rsplit("=", 1) for argument in sys.argv[1:])
    report(folders, *measure(folders))
