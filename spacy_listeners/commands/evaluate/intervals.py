"""95% intervals for a score, and for the difference between two pipelines' scores.

A score is a ratio of two sums over documents. Errors within a document go together, so an interval
must show how the score would vary if whole documents were resampled. To first order, that variance
follows from the sums of the counts' products. So no document is kept, and nothing is random.
"""

from math import sqrt
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

Z = 1.959964


class Counts(NamedTuple):
    """The numbers of items that are right, in the gold annotation, and predicted."""

    right: int = 0
    gold: int = 0
    predicted: int = 0

    @classmethod
    def of_sets(cls, truths: set, found: set) -> "Counts":
        return cls(len(truths & found), len(truths), len(found))

    @property
    def n_errors(self) -> int:
        return self.gold + self.predicted - 2 * self.right


class Estimator:
    """Collects one F score's counts. Where gold and predicted are equally many, F is accuracy."""

    def __init__(self, n_pipelines: int) -> None:
        self.sums = numpy.zeros(2 * n_pipelines)
        """For each pipeline, the numerator and the denominator of its score."""
        self.products = numpy.zeros((len(self.sums), len(self.sums)))
        self.n_documents = self.n_differing = 0

    def add(self, counts: NDArray) -> None:
        """Add the `Counts` of some documents, `[documents, pipelines, 3]`."""
        terms = numpy.stack([counts[..., 0], counts[..., 1:].mean(axis=-1)], axis=-1)
        rows = terms.reshape(len(terms), -1)
        self.sums += rows.sum(axis=0)
        self.products += rows.T @ rows
        self.n_documents += int(rows.any(axis=1).sum())
        self.n_differing += int((terms != terms[:, :1]).any(axis=(1, 2)).sum())

    def score(self, pipeline: int) -> dict[str, float | None]:
        """The `value`, with `low` and `high`. A single document gives no interval.

        This is Wilson's interval, which holds near 0 and 1 too, for the number of independent
        items that would have the same variance.
        """
        value, gradient = self._linearize(pipeline)
        if self.n_documents < 2:
            return {"value": value, "low": None, "high": None}
        size, variance = float(self.sums[2 * pipeline + 1]), self._variance(gradient)
        if 0 < value < 1 and variance:
            # The limit is the number of gold and predicted items together.
            size = min(2 * size, value * (1 - value) / variance)
        weight = _quantile(self.n_documents) ** 2 / size
        middle = (value + weight / 2) / (1 + weight)
        margin = sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
        return {"value": value, "low": max(middle - margin, 0), "high": min(middle + margin, 1)}

    def difference(self) -> dict[str, float | None]:
        """The first pipeline's score less the second's, paired by document."""
        (first, gradient), (second, other_gradient) = self._linearize(0), self._linearize(1)
        value = first - second
        if self.n_documents < 2:
            return {"value": value, "low": None, "high": None}
        # The variance is estimated from only the documents whose counts differ, which may be few.
        variance = self._variance(gradient - other_gradient) if self.n_differing else 0
        margin = _quantile(self.n_differing) * sqrt(variance)
        return {"value": value, "low": max(value - margin, -1), "high": min(value + margin, 1)}

    def _linearize(self, pipeline: int) -> tuple[float, NDArray]:
        """A pipeline's score, and the score's gradient for `sums`."""
        own = slice(2 * pipeline, 2 * pipeline + 2)
        right, total = self.sums[own].tolist()
        gradient = numpy.zeros_like(self.sums)
        gradient[own] = 1 / total, -right / total**2
        return right / total, gradient

    def _variance(self, gradient: NDArray) -> float:
        squares = max(float(gradient @ self.products @ gradient), 0)
        return squares * self.n_documents / (self.n_documents - 1)


def _quantile(n: int) -> float:
    """The 97.5% quantile of Student's t for `n` samples, by the first terms of its series."""
    freedom = max(n - 1, 1)
    return Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)
