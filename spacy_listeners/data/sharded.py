"""A corpus reader that holds one shard and a shuffle buffer, however large the corpus is."""

import copy
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Corpus, Example
from spacy.vocab import Vocab

from ..compat.doc_bin import slice_doc_bin
from .corpus import read_doc_bin
from .finding import find_inputs


class ShardedCorpus(Corpus):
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

    def __call__(self, nlp: Language) -> Iterator[Example]:
        # spaCy's own method would first search the folder by other rules, and warn by those.
        make = self.make_examples_gold_preproc if self.gold_preproc else self.make_examples
        for example in make(nlp, self.read_docbin(nlp.vocab, [])):
            yield from self.augmenter(nlp, example)

    def part(self, rank: int, n_ranks: int) -> "ShardedCorpus":
        """A reader of one rank's share. In each epoch, the shares hold every document once."""
        part = copy.copy(self)
        part.epoch, part.rank, part.n_ranks = 0, rank, n_ranks
        return part

    def read_docbin(self, vocab: Vocab, locs: Iterable[Any]) -> Iterator[Doc]:
        """This rank's documents for the next epoch. `locs` is not used."""
        self.epoch += 1
        files = find_inputs(self.path, ("spacy",))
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
