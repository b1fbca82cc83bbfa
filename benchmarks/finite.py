"""The share of a training step that goes to checking for values that are not finite.

It counts the gradients' norms too, although clipping needs those anyway.
"""

import time

from spacy_listeners.engine import finite, optimizer
from spacy_listeners.listeners.layers import listener

from .contender import Contender

spent = []


def timed(function):
    def run(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    return run


if __name__ == "__main__":
    contender = Contender("spacy-listeners", "sentence-transformers/all-MiniLM-L6-v2", {})
    contender.training()
    optimizer.squared_norms = timed(optimizer.squared_norms)
    listener.is_finite = finite.is_finite = timed(finite.is_finite)
    began = time.perf_counter()
    for _ in range(8):
        contender.training()
    print(f"{sum(spent) / (time.perf_counter() - began):.1%} of a step")
