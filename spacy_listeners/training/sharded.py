"""A corpus reader that holds one shard and a shuffle buffer, however large the corpus is."""

import copy
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from ..io.gold import EVERY
from .corpora import DocBinCorpus


class ShardedCorpus(DocBinCorpus):
    """Streams the `.spacy` files at `path`. Each call is an epoch, with an order of its own.

    buffer: How many documents are held for shuffling. With 0, the files' order is kept.
    options: `gold_preproc`, `max_length` and `augmenter`, as for spaCy's `Corpus`.
    """

    def __init__(self, path: Path, buffer: int, seed: int, **options: Any) -> None:
        super().__init__(path, **options)
        self.buffer = buffer
        self.seed = seed
        self.epoch = 0
        self.rank = 0
        self.n_ranks = 1

    def part(self, rank: int, n_ranks: int) -> "ShardedCorpus":
        """A reader of one rank's share. In each epoch, the shares hold every document once."""
        part = copy.copy(self)
        part.epoch, part.rank, part.n_ranks = 0, rank, n_ranks
        return part

    def references(self, nlp: Language) -> Iterator[Doc]:
        """This rank's documents for the next epoch."""
        self.epoch += 1
        sources = list(self.sources)
        if self.buffer:
            random.Random(f"{self.seed} {self.epoch}").shuffle(sources)
        # Ranks take whole files while each can get one, and divide the other files' documents.
        n_whole = len(sources) - len(sources) % self.n_ranks
        mine = slice(self.rank, None, self.n_ranks)
        parts = [(each, EVERY) for each in sources[:n_whole][mine]]
        parts += [(each, mine) for each in sources[n_whole:]]
        docs = (doc for source, part in parts for doc in self.reader.read(source, nlp, part))
        return _shuffled(docs, self.buffer, random.Random(f"{self.seed} {self.epoch} {self.rank}"))


def _shuffled(docs: Iterable[Doc], size: int, generator: random.Random) -> Iterator[Doc]:
    """The documents in a random order, with no more than `size` of them held at once."""
    buffer: list[Doc] = []
    for doc in docs:
        buffer.append(doc)
        if len(buffer) > size:
            i = generator.randrange(len(buffer))
            buffer[i], buffer[-1] = buffer[-1], buffer[i]
            yield buffer.pop()
    generator.shuffle(buffer)
    while buffer:
        yield buffer.pop()
