"""Simulated results with a known truth, to see how often `evaluate`'s intervals cover it."""

import numpy

from spacy_listeners.commands.evaluate.intervals import Estimator


def rows(random, n):
    """Two classifiers that mostly err on the same rows, as counts `[documents, 2, 3]`."""
    hardness = random.random((n, 1)) + random.normal(0, 0.06, (n, 2))
    return _counts(hardness < [0.9, 0.87], 1, 1)


def words(random, n):
    """Two parsers, on documents that differ much in length and in difficulty."""
    lengths, ease = random.integers(5, 300, (n, 1)), random.beta(8, 2, (n, 1))
    ease = (ease + random.normal(0, 0.03, (n, 2)) - [0, 0.01]).clip(0, 1)
    return _counts(random.binomial(lengths, ease), lengths, lengths)


def entities(random, n):
    """Two entity taggers, on sentences of which many have no entity."""
    gold = random.poisson(0.8, (n, 1))
    right = random.binomial(gold, random.beta(1.2, 1, (n, 1)) * [1, 0.95])
    return _counts(right, gold, right + random.poisson(0.2, (n, 2)))


def _counts(*columns):
    return numpy.stack(numpy.broadcast_arrays(*columns), axis=-1).astype(int)


SCENARIOS = {
    "1,000 rows": (rows, 1000),
    "30 parsed documents": (words, 30),
    "300 sentences with entities": (entities, 300),
}


def coverage(draw, n_documents, n_trials):
    """The shares of trials whose interval holds the true score, and the true difference."""
    random = numpy.random.default_rng(0)
    right, gold, predicted = draw(random, 500_000).sum(axis=0).T
    first, second = 2 * right / (gold + predicted)
    hits = []
    for _ in range(n_trials):
        estimator = Estimator(2)
        estimator.add(draw(random, n_documents))
        pairs = (estimator.score(0), first), (estimator.difference(), first - second)
        hits.append([each["low"] <= truth <= each["high"] for each, truth in pairs])
    return numpy.mean(hits, axis=0).tolist()
