"""Keeping NaN and infinite values out of the weights, the saved files and the results."""

import math
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy

from ..encoder.weights.weight import Weight
from ..errors import ListenersError, ListenersWarning

MAX_RATE = 1e9
MAX_SKIPPED, OF_STEPS = 5, 20
DIVERGED = (
    "Most likely the learning rate is too high: lower `learn_rate` or `learn_rate_factor`, and "
    "start again from a pipeline that was saved earlier."
)


class Skips:
    """Warns of each step that is skipped for a non-finite gradient, and raises if many are."""

    def __init__(self) -> None:
        self._were_skipped: deque[bool] = deque(maxlen=OF_STEPS)
        self._total = 0

    def note(self, *, skipped: bool, whose: str) -> None:
        self._were_skipped.append(skipped)
        if not skipped:
            return
        self._total += 1
        if sum(self._were_skipped) >= MAX_SKIPPED:
            raise ListenersError(
                f"The gradient of {whose} was not finite in {sum(self._were_skipped)} of the last "
                f"{len(self._were_skipped)} steps, so training stops. {DIVERGED} If the rate is "
                "low, look for NaN in the corpus's `cats`, or in a custom loss."
            )
        warnings.warn(
            f"The gradient of {whose} was not finite, so it was skipped ({self._total} so far).",
            ListenersWarning,
            stacklevel=2,
        )


def checked_rate(optimizer: Any) -> float:
    rate = getattr(optimizer, "learn_rate", 0)
    if not abs(rate) < MAX_RATE:
        raise ListenersError(f"The optimizer's `learn_rate` is {rate}. Check its schedule.")
    return rate


def is_finite(*arrays: Any) -> bool:
    """Whether numpy or CuPy arrays have no NaN or infinity. Summing is the cheapest test."""
    with numpy.errstate(all="ignore"):
        return math.isfinite(sum(array.sum() for array in arrays))


def is_zero(*arrays: Any) -> bool:
    return not any(array.any() for array in arrays)


def check_output(array: Any) -> None:
    if not is_finite(array):
        raise ListenersError(
            f"The encoder gives values that are not finite, so its training diverged. {DIVERGED}"
        )


def check_weights(weights: Mapping[str, Weight]) -> None:
    """Refuse to save weights that have NaN or infinite values."""
    for name, weight in weights.items():
        if not weight.prepared("is finite", lambda weight=weight: is_finite(weight.array)):  # type: ignore[misc]
            raise ListenersError(
                f"The encoder's weights {name} are not finite, so they are not saved. {DIVERGED}"
            )
