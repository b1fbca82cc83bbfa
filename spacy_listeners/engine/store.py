"""Holding results for a document until they are read, in bounded memory."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from spacy.tokens import Doc

from .output import Output, tokens_key

GENERATION_BYTES = 32 * 2**20

T = TypeVar("T")


class Recent(Generic[T]):
    """A value for each document, kept until the `Doc` is freed or enough newer ones have come.

    There are two generations of values. Once the new one holds more than `GENERATION_BYTES`, the
    next `put` drops the old one. A miss only costs time, which is also why threads need no lock.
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
