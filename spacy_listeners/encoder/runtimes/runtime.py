"""What the engine needs of anything that runs an encoder's layers.

A *height* counts the layers that have run: 0 is the embeddings' output, and `k` is layer `k`'s.
"""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

Ints = NDArray[numpy.int64]
States = Any
"""`[pieces, width]` at one height, in the runtime's own type of array."""
Totals = Any
"""fp32 `[layers, rows, width]`, in the runtime's own type of array."""

FROM_IDS = -1
"""The height below the embeddings."""


class Runtime:
    """A runtime's constructor prepares the weights. Any number of threads may then `run` it.

    `zeros` and `add_rows` let the engine gather states without knowing their type of array.
    They are written for numpy here, and a runtime with other arrays overrides both.
    """

    def run(
        self, ids: Ints, lengths: Sequence[int], states: States, start: int, stops: Sequence[int]
    ) -> list[States]:
        """Run the layers above height `start`, and return the states at each height in `stops`.

        ids: Windows of the given `lengths` end to end, the longest first.
        states: The states at height `start`, or `None` with `FROM_IDS`. They are not modified.
        stops: In rising order, and all above `start`.
        """
        raise NotImplementedError

    def zeros(self, shape: tuple[int, int, int]) -> Totals:
        return numpy.zeros(shape, numpy.float32)

    def add_rows(
        self, totals: Totals, rows: Ints, layers: Sequence[States], positions: Ints, divisors: Ints
    ) -> None:
        """Add `layers[l][positions[i]] / divisors[i]` to `totals[l, rows[i]]`. Rows may repeat."""
        scale, width = divisors[:, None].astype(numpy.float32), totals.shape[2]
        # `add.at` is several times faster on single numbers than on rows.
        places = (rows[:, None] * width + numpy.arange(width)).ravel()
        for total, states in zip(totals, layers, strict=True):
            numpy.add.at(total.reshape(-1), places, (states[positions] / scale).ravel())
