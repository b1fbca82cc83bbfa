"""Sentences a second through `nlp(sentence)`, for one server process and for two on the same cores.

It is about torch's threads, so it turns the native runtime off.
Run it on an idle machine, without `OMP_NUM_THREADS`.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle

from .report import table

MINILM = {"name": "sentence-transformers/all-MiniLM-L6-v2", "precision": "fp32"}
SECONDS = 3
SETTINGS = {
    "None": {},
    # This is GNU OpenMP's own default. Setting it keeps the encoder from shortening the spins.
    "Always spinning": {"GOMP_SPINCOUNT": "300000"},
    "`OMP_WAIT_POLICY=passive`": {"OMP_WAIT_POLICY": "passive"},
    "`OMP_NUM_THREADS=1`": {"OMP_NUM_THREADS": "1"},
}


def serve(rank, barrier):
    """This process's rate in each round. Only the first process works in the first round."""
    from .limits import SENTENCE, build

    nlp = build(MINILM)
    texts = [" ".join((SENTENCE * 3).split()[:n]) for n in range(3, 25)]
    nlp(SENTENCE)
    rates = []
    for n_processes in (1, 2):
        barrier.wait()
        start, count, source = time.perf_counter(), 0, cycle(texts)
        while rank < n_processes and time.perf_counter() - start < SECONDS:
            nlp(next(source))
            count += 1
        rates.append(count / (time.perf_counter() - start) if count else 0)
    barrier.wait()
    return rates


def measure(variables):
    context = multiprocessing.get_context("spawn")
    os.environ.update(variables)
    try:
        with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
            rates = pool.map(serve, (0, 1), [manager.Barrier(2)] * 2)
            return [sum(each) for each in zip(*rates, strict=True)]
    finally:
        for name in variables:
            del os.environ[name]


if __name__ == "__main__":
    os.environ["SPACY_LISTENERS_KERNEL"] = "none"
    rows = [[name, *(f"{x:.0f}" for x in measure(each))] for name, each in SETTINGS.items()]
    print(table(["Setting", "One process", "Two together"], rows))
