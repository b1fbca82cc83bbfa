"""Fitting a head's temperature, so that a score of 0.9 is right nine times in ten."""

from collections.abc import Callable

import numpy
from numpy.typing import NDArray

Judge = Callable[[float], tuple[NDArray, NDArray]]
"""For a temperature: the scores that a head gives on some examples, and whether each is right."""

MOST_TOKENS = 30_000
"""About how many tokens of a development set are used. That is enough to fit one number."""
PRIOR = 2.0
"""The loss of doubling or halving the temperature. So a few examples cannot move the fit far."""


def fit_temperature(judge: Judge) -> float:
    """The temperature, from about 1/4 to 8, whose scores have the least log loss."""

    def loss(power: float) -> float:
        scores, is_right = judge(2**power)
        chances = numpy.where(is_right, scores, 1 - scores.astype("float64"))
        return -numpy.log(chances.clip(1e-6)).sum() + PRIOR * power**2

    best = 0.0
    for steps in (numpy.arange(-1.5, 3, 0.5), numpy.arange(-4, 5) / 16):
        best = min((best + steps).tolist(), key=loss)
    return round(2**best, 3)


def tempered(probabilities: NDArray, temperature: float) -> NDArray:
    """What a softmax over the last axis gives when its logits are divided by the temperature."""
    if temperature == 1:
        return probabilities
    weights = probabilities.astype("float64").clip(1e-45) ** (1 / temperature)
    return weights / weights.sum(axis=-1, keepdims=True)
