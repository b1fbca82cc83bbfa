"""The tree in which encoders share their equal lower layers, and the output that they compute.

A *stage* is the output of one layer. Its key is the stage below plus that layer's weights, so
two encoders have the same stage exactly as far up as they compute the same.
"""

from collections.abc import Hashable, Mapping
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from spacy.tokens import Doc

from ..compat.forks import cached_property
from ..encoder.encoder import Encoder
from .output import Output, View, tokens_key

GENERATION_BYTES = 32 * 2**20

T = TypeVar("T")


class Recent(Generic[T]):
    """A value for each document, kept until the `Doc` is freed or enough newer ones have come.

    There are two generations of values. Once the new one holds more than `GENERATION_BYTES`, the
    next `put` drops the old one. A missing value is computed again, so threads need no lock.
    """

    def __init__(self) -> None:
        self._new: WeakKeyDictionary[Doc, T] = WeakKeyDictionary()
        self._old: WeakKeyDictionary[Doc, T] = WeakKeyDictionary()
        self._n_bytes = 0

    def put(self, values: Mapping[Doc, T], n_bytes: int) -> None:
        if self._n_bytes > GENERATION_BYTES:
            self._old, self._new, self._n_bytes = self._new, WeakKeyDictionary(), 0
        self._new.update(values)
        self._n_bytes += n_bytes

    def get(self, doc: Doc) -> T | None:
        return self._new.get(doc) or self._old.get(doc)

    def drop(self, doc: Doc) -> None:
        self._new.pop(doc, None)
        self._old.pop(doc, None)


class Store:
    """Each reader's output for a document, until that reader takes it."""

    def __init__(self) -> None:
        self._entries: Recent[tuple[bytes, dict[Hashable, Output]]] = Recent()

    def put(self, batch: Mapping[Doc, dict[Hashable, Output]]) -> None:
        entries = {doc: (tokens_key(doc), outputs) for doc, outputs in batch.items() if outputs}
        sizes = {id(o): o.rows.nbytes for outputs in batch.values() for o in outputs.values()}
        self._entries.put(entries, sum(sizes.values()))

    def take(self, doc: Doc, reader: Hashable) -> Output | None:
        """The reader's output, unless it is gone or the document's tokens have changed."""
        key, outputs = self._entries.get(doc) or (None, {})
        output = outputs.pop(reader, None)
        if key is not None and not outputs:
            self._entries.drop(doc)
        return output if output is not None and key == tokens_key(doc) else None


class Stage:
    """A node of the tree. Only snapshots hold stages, so a stage is freed with its last encoder."""

    def __init__(self) -> None:
        self._above: WeakValueDictionary[Hashable, Stage] = WeakValueDictionary()
        self._engines: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    @cached_property
    def store(self) -> Store:
        """For a last layer's stage: the output of all the encoders that end here."""
        return Store()

    @cached_property
    def passes(self) -> Recent[Any]:
        """For a root stage: the `Pass` that each document belongs to."""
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
        """All readers of the engines that lead through this stage, each with its view."""
        readers = {}
        for engine in self.engines():
            readers[engine] = engine.settings.view
            readers.update((r, v) for r in _alive(engine.readers) if (v := engine.readers.get(r)))
        return readers


# The tree is process-wide, because spaCy gives a replaced head no way to reach other components.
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
    """The dictionary's keys. Unlike iterating, this is safe while another thread adds one."""
    return [key for reference in keys.keyrefs() if (key := reference()) is not None]
