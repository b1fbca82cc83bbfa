"""A corpus reader that holds one shard and a shuffle buffer, however large the corpus is."""

import copy
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.tokens import Doc
from spacy.training import Corpus
from spacy.vocab import Vocab

from ..compat.doc_bin import slice_doc_bin
from .corpus import find_files, read_doc_bin


class ShardedCorpus(Corpus):
    def __init__(self, path: Path, buffer: int, seed: int, **options: Any) -> None:
        super().__init__(path, **options)
        self.buffer = buffer
        self.seed = seed
        self.epoch = 0
        self.rank = 0
        self.n_ranks = 1

    def part(self, rank: int, n_ranks: int) -> "ShardedCorpus":
        """One rank's share. In each epoch, the shares hold every document exactly once."""
        part = copy.copy(self)
        part.epoch, part.rank, part.n_ranks = 0, rank, n_ranks
        return part

    def read_docbin(self, vocab: Vocab, locs: Iterable[Any]) -> Iterator[Doc]:
        """Each call is an epoch."""
        self.epoch += 1
        files = find_files(self.path, (".spacy",))
        if self.buffer:
            random.Random(f"{self.seed} {self.epoch}").shuffle(files)
        # Ranks take whole files as long as there is one for each, and divide the rest.
        n_whole = len(files) - len(files) % self.n_ranks
        mine = slice(self.rank, None, self.n_ranks)
        parts = [(f, slice(None)) for f in files[:n_whole][mine]] + [
            (f, mine) for f in files[n_whole:]
        ]
        docs = (
            d for f, part in parts for d in slice_doc_bin(read_doc_bin(f), part).get_docs(vocab)
        )
        return _shuffled(docs, self.buffer, random.Random(f"{self.seed} {self.epoch} {self.rank}"))


def _shuffled(docs: Iterable[Doc], size: int, generator: random.Random) -> Iterator[Doc]:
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
