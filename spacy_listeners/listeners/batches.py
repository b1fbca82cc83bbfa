"""Joining spaCy's batches, which count documents, until they fill a pack of pieces."""

from collections.abc import Iterable, Iterator

from spacy.tokens import Doc
from spacy.util import minibatch

from ..engine.snapshot import Snapshot


def full_batches(stream: Iterable[Doc], batch_size: int, budget: int) -> Iterator[list[Doc]]:
    """Batches of at least `budget` tokens, but for the last. A size of 1 never reads ahead."""
    docs: list[Doc] = []
    n_tokens = 0
    for batch in minibatch(stream, batch_size):
        docs += batch
        n_tokens += sum(len(doc) + 1 for doc in batch)
        if batch_size == 1 or n_tokens >= budget:
            yield docs
            docs, n_tokens = [], 0
    if docs:
        yield docs


def announced(stream: Iterable[Doc], batch_size: int, snapshots: list[Snapshot]) -> Iterator[Doc]:
    """Pass the documents on, once the encoders know which of them to encode together."""
    for docs in full_batches(stream, batch_size, max(each.piece_budget for each in snapshots)):
        for snapshot in snapshots:
            snapshot.expect(docs)
        yield from docs
