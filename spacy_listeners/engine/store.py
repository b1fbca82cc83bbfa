"""Output that waits for its readers. Encoders that would compute the same share one store."""

from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from spacy.tokens import Doc

from .output import Output, View, tokens_key

GENERATION_BYTES = 32 * 2**20

Entries = WeakKeyDictionary[Doc, tuple[bytes, dict[Hashable, Output]]]


class Store:
    """Holds a document's output for each reader, until that reader takes it or the `Doc` goes.

    What nobody takes is dropped after two generations of a batch, or of `GENERATION_BYTES` if
    that is more. A miss only costs time, which is also why threads need no lock here.
    """

    def __init__(self) -> None:
        self._new: Entries = WeakKeyDictionary()
        self._old: Entries = WeakKeyDictionary()
        self._n_bytes = 0
        self.engines: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def readers(self) -> dict[Hashable, View]:
        readers: dict[Hashable, View] = {}
        for reference in self.engines.keyrefs():
            if engine := reference():
                readers |= {engine: engine.settings.view, **engine.readers.copy()}
        return readers

    def put(self, batch: Mapping[Doc, dict[Hashable, Output]]) -> None:
        if self._n_bytes > GENERATION_BYTES:
            self._old, self._new, self._n_bytes = self._new, WeakKeyDictionary(), 0
        for doc, outputs in batch.items():
            if outputs:
                self._n_bytes += sum({id(o): o.rows.nbytes for o in outputs.values()}.values())
                self._new[doc] = tokens_key(doc), outputs

    def take(self, doc: Doc, reader: Hashable) -> Output | None:
        for entries in (self._new, self._old):
            if entry := entries.get(doc):
                key, outputs = entry
                output = outputs.pop(reader, None)
                if not outputs:
                    entries.pop(doc, None)
                return output if key == tokens_key(doc) else None
        return None


_STORES: WeakValueDictionary[Hashable, Store] = WeakValueDictionary()


def get_store(identity: Hashable) -> Store:
    """`identity` is all that determines an encoder's output, apart from the document."""
    return _STORES.setdefault(identity, Store())
