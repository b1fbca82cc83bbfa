"""Dealing the training data to the ranks."""

import random
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

from spacy.language import Language
from spacy.training import Example
from spacy.training.loop import create_train_batches

from .ranks import Ranks
from .sharded import ShardedCorpus

Batch = tuple[int, list[Example]]
"""A batch's epoch and its examples."""


def batches_of(
    nlp: Language, corpus: Any, batcher: Callable, max_epochs: int, ranks: Ranks
) -> Iterator[Batch]:
    """The batches that this rank trains on. It may have fewer than another rank, or none."""
    if not isinstance(corpus, ShardedCorpus):
        # Every rank makes the same batches, if it has the same seed at each step.
        batches = create_train_batches(nlp, corpus, batcher, max_epochs)
        while dealt := list(islice(batches, ranks.size)):
            yield from dealt[ranks.rank : ranks.rank + 1]
        return
    part = corpus.part(ranks.rank, ranks.size)
    for epoch in range(max_epochs) if max_epochs > 0 else count():
        empty = True
        for batch in batcher(part(nlp)):
            empty = False
            yield epoch, batch
        if empty:
            yield epoch, []


def seed_for(*parts: object) -> int:
    """A 32-bit seed that depends only on the arguments, such as a job's seed and a step."""
    return random.Random(repr(parts)).getrandbits(32)
