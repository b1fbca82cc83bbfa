"""The tree in which encoders share the layers that they agree on.

A *stage* is the output of one height. Its key is the stage below plus that layer's weights, so
two encoders have the same stage exactly as far up as they compute the same.
"""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..compat.forks import cached_property
from ..encoder.encoder import Encoder
from .output import View
from .store import Recent, Store


class Stage:
    """A node of the tree. Snapshots hold their stages, so a stage goes with its last encoder."""

    def __init__(self) -> None:
        self._above: WeakValueDictionary[Hashable, Stage] = WeakValueDictionary()
        self._engines: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    @cached_property
    def store(self) -> Store:
        """For a last layer's stage: the output of all the encoders that end here."""
        return Store()

    @cached_property
    def passes(self) -> Recent[Any]:
        """For a root: the `Pass` that each document is in."""
        return Recent()

    @property
    def is_fork(self) -> bool:
        return len(self._above) > 1

    def above(self, key: Hashable) -> "Stage":
        return self._above.get(key) or self._above.setdefault(key, Stage())

    def join(self, engine: Any) -> None:
        self._engines[engine] = None

    def leave(self, engine: Any) -> None:
        self._engines.pop(engine, None)

    def engines(self) -> list[Any]:
        """The engines whose current weights lead through this stage."""
        return _alive(self._engines)

    def readers(self) -> dict[Hashable, View]:
        """The owners and the listeners of those engines, each with the view that it wants."""
        readers = {}
        for engine in self.engines():
            readers[engine] = engine.settings.view
            readers.update((r, v) for r in _alive(engine.readers) if (v := engine.readers.get(r)))
        return readers


# This is process-wide because spaCy gives a replaced head no way to reach the other components.
_GROUND = Stage()


def stages_of(encoder: Encoder, pieces: Hashable) -> tuple[Stage, list[Stage]]:
    """The encoder's root, which stands for its piece ids, and its stage at each height.

    pieces: All that determines the packs of a batch.
    """
    root = stage = _GROUND.above((encoder.config, encoder.precision, encoder.device, pieces))
    stages = []
    for weights in encoder.weights_by_height():
        stage = stage.above(weights)
        stages.append(stage)
    return root, stages


def _alive(keys: WeakKeyDictionary) -> list[Any]:
    """Unlike iterating, this is safe while another thread adds a key."""
    return [key for reference in keys.keyrefs() if (key := reference()) is not None]
