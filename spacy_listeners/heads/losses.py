"""The loss that all heads with one label for each row share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import get_array_module

from ..words.alignment import UNKNOWN

Aim = Callable[[Any, Any], Any]
"""For a head's probabilities and the truths, `[rows, labels]` each: the targets to learn.

A head calls its `Aim` for each kind of choice, in an order that depends only on the examples.
Distillation uses an `Aim` to put a teacher's probabilities in place of the truths.
"""


def at_truths(probabilities: Any, truths: Any) -> Any:
    """The `Aim` of ordinary training."""
    return truths


def cross_entropy(probabilities: Any, labels: NDArray, aim: Aim) -> tuple[float, Any]:
    """The summed loss, and its gradient for the logits, on the device of `probabilities`.

    probabilities: `[rows, labels]`
    labels: `[rows]`, each a label's index or `UNKNOWN`.
    """
    xp = get_array_module(probabilities)
    is_known = labels != UNKNOWN
    right = xp.asarray(numpy.flatnonzero(is_known)), xp.asarray(labels[is_known])
    truths = xp.zeros_like(probabilities)
    truths[right] = 1
    gradient = probabilities * xp.asarray(is_known[:, None]) - aim(probabilities, truths)
    return -float(xp.log(probabilities[right].clip(1e-30)).sum()), gradient


def cross_entropy_by_document(
    probabilities: Sequence[Any], labels: NDArray, aim: Aim
) -> tuple[float, list[Any]]:
    """`cross_entropy` with an array for each document. `labels` are those of all their rows."""
    xp = get_array_module(probabilities[0])
    loss, gradient = cross_entropy(xp.concatenate(probabilities), labels, aim)
    return loss, xp.split(gradient, numpy.cumsum(list(map(len, probabilities)))[:-1].tolist())
