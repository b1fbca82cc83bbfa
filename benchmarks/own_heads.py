"""This package's heads beside spaCy's, in turns in one run.

`python -m benchmarks.own_heads serve PIPELINE SMALL DEV.conllu` times `nlp.pipe` beside
SMALL, such as en_core_web_sm, both at their defaults. `SPACY_LISTENERS_KERNEL=avx2` and
`OMP_NUM_THREADS=1` give the other rows. `train CORPUS` times a step beside `--stock-heads`.
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import median

import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import create_train_batches
from spacy.util import minibatch, registry, resolve_dot_names

from spacy_listeners.files import megabytes

from .conll import raw_texts

ROUNDS = 3
CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"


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


def serve(folder, peer, conllu):
    ours, theirs, texts = spacy.load(folder), spacy.load(peer), raw_texts(conllu)
    n_words = sum(len(theirs.make_doc(text)) for text in texts)
    rounds = [[seconds(list, nlp.pipe(texts)) for nlp in (ours, theirs)] for _ in range(ROUNDS + 1)]
    mine, other = map(median, zip(*rounds[1:], strict=True))
    print(f"{n_words / mine:,.0f} words/s against {n_words / other:,.0f}: {other / mine:.2f}x")
    times = sum((seconds_by_component(ours, texts) for _ in range(ROUNDS)), Counter())
    print(
        "Microseconds a word:", {k: round(1e6 * t / ROUNDS / n_words, 2) for k, t in times.items()}
    )
    share = 1 - (times["tokenizer"] + times["transformer"]) / times.total()
    print(f"Heads: {share:.1%} of the time. Size: {megabytes(Path(folder)):.1f} MB")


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
