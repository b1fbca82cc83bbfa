"""This package's heads beside spaCy's, in turns in one run.

`python -m benchmarks.own_heads serve PIPELINE` times `nlp.pipe` beside en_core_web_sm, both at
their defaults. Run it under `taskset -c 0`. `train CORPUS` times a step beside `--stock-heads`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import median
from unittest import mock

import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import create_train_batches
from spacy.util import minibatch, registry, resolve_dot_names

from spacy_listeners.files import megabytes

from .measure import WEB_SM, in_new_process, read_documents
from .report import machine, table

ROUNDS = 3
CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {
    "The CPU's best kernel": {},
    "Held to AVX2": {"SPACY_LISTENERS_KERNEL": "avx2"},
}


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def seconds_by_component(nlp, texts):
    times = Counter()
    for batch in minibatch(texts, nlp.batch_size):
        docs = []
        times["tokenizer"] += seconds(docs.extend, map(nlp.make_doc, batch))
        for name, pipe in nlp.pipeline:
            times[name] += seconds(list, pipe.pipe(docs, batch_size=nlp.batch_size))
    return times


def beside_small(folder):
    """The cells of a row: our speed, its ratio to the peer's, and the heads' share of our time."""
    ours, theirs = spacy.load(folder), spacy.load(WEB_SM)
    texts = list(map(" ".join, read_documents()))
    n_words = sum(len(theirs.make_doc(text)) for text in texts)
    rounds = [[seconds(list, nlp.pipe(texts)) for nlp in (ours, theirs)] for _ in range(ROUNDS + 1)]
    mine, other = map(median, zip(*rounds[1:], strict=True))
    times = sum((seconds_by_component(ours, texts) for _ in range(ROUNDS)), Counter())
    print(
        "Microseconds a word:", {k: round(1e6 * t / ROUNDS / n_words, 2) for k, t in times.items()}
    )
    share = 1 - (times["tokenizer"] + times["transformer"]) / times.total()
    return f"{n_words / mine:,.0f}", f"{other / mine:.1f}×", f"{share:.0%}"


def serve(folder):
    rows = []
    for name, variables in SETTINGS.items():
        with mock.patch.dict(os.environ, variables):
            rows.append([name, *in_new_process(beside_small, folder)])
    header = ["", "Words a second", "To en_core_web_sm", "The heads' share of the time"]
    size = f"The pipeline takes {megabytes(Path(folder)):.1f} MB."
    print(f"{table(header, rows)}\n\n{size} {machine()}")


def steps_of(corpus, *options):
    """An endless iterator that takes a training step of the config from `listeners init`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.cfg")
        command = "-m", "spacy", "listeners", "init", path, "--checkpoint", CHECKPOINT
        subprocess.run([sys.executable, *command, "--train", corpus, *options], check=True)
        nlp = init_nlp(spacy.util.load_config(path))
    config = nlp.config.interpolate()
    settings = registry.resolve(config["training"])
    (reader,) = resolve_dot_names(config, [settings["train_corpus"]])
    for _, batch in create_train_batches(nlp, reader, settings["batcher"], 0):
        yield nlp.update(batch, drop=settings["dropout"], sgd=settings["optimizer"])


def train(corpus):
    runs = steps_of(corpus), steps_of(corpus, "--stock-heads")
    rounds = [[seconds(list, islice(run, 3)) for run in runs] for _ in range(ROUNDS + 1)]
    mine, other = map(median, zip(*rounds[1:], strict=True))
    print(f"A step: {mine / 3:.2f} s against {other / 3:.2f} s, {mine / other:.2f} of the time")


if __name__ == "__main__":
    {"serve": serve, "train": train}[sys.argv[1]](*sys.argv[2:])
