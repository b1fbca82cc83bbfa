"""The loss that all heads with one label for each row share."""

from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import get_array_module

from .words import UNKNOWN


def cross_entropy(probabilities: Any, truths: NDArray) -> tuple[float, Any]:
    """The summed loss, and its gradient for the logits, on the device of `probabilities`.

    probabilities: `[rows, labels]`
    truths: `[rows]`, each a label's index or `UNKNOWN`.
    """
    xp = get_array_module(probabilities)
    is_known = truths != UNKNOWN
    right = xp.asarray(numpy.flatnonzero(is_known)), xp.asarray(truths[is_known])
    gradient = probabilities * xp.asarray(is_known[:, None])
    gradient[right] -= 1
    return -float(xp.log(probabilities[right].clip(1e-30)).sum()), gradient
