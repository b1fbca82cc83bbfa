"""Trained pipelines on their treebanks: accuracy, size and speed, each row from one model.

Each argument is LABEL=FOLDER, for a pipeline in int8 whose config names a CoNLL-U file as
`paths.dev`. Run it under `taskset -c 0`. en_core_web_sm takes its turns on English text.
"""

import sys
import time
from functools import partial
from pathlib import Path

import spacy

from spacy_listeners.files import megabytes
from spacy_listeners.io.gold import stream_gold
from spacy_listeners.io.options import DEFAULTS

from .evaluate import conll_scores
from .measure import DEV, WEB_SM, in_turns
from .report import machine, publish, table

SHOWN = ("Words", "Sentences", "UPOS", "Lemmas", "LAS")


def words_per_second(nlp, texts):
    start = time.perf_counter()
    return sum(map(len, nlp.pipe(texts))) / (time.perf_counter() - start)


def timer(nlp, dev, part=slice(None)):
    """A function that times the pipeline on that part of the documents, after a first pass."""
    texts = [doc.text for _, doc in stream_gold(Path(dev), nlp, DEFAULTS)][part]
    words_per_second(nlp, texts)
    return partial(words_per_second, nlp, texts)


def main(folders):
    rows, timers = {}, {None: timer(spacy.load(WEB_SM), DEV)}
    for label, folder in folders.items():
        nlp = spacy.load(folder)
        dev = nlp.config["paths"]["dev"]
        scores, timers[label] = conll_scores(folder, Path(dev), nlp), timer(nlp, dev)
        rows[label] = [*(f"{scores[key]:.1f}" for key in SHOWN), f"{megabytes(Path(folder)):.1f}"]
    speeds = in_turns(timers, 3)
    lines = [[label, *row, f"{speeds[label] / speeds[None]:.2f}×"] for label, row in rows.items()]
    peer = f"en_core_web_sm made {speeds[None]:,.0f} words a second."
    publish("treebanks", f"{table(['', *SHOWN, 'MB', 'Speed'], lines)}\n\n{peer} {machine()}")


if __name__ == "__main__":
    main(dict(argument.rsplit("=", 1) for argument in sys.argv[1:]))
