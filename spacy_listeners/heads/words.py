"""A batch of documents as arrays, so that heads need no Python for each token.

A *word* is a token that isn't whitespace. Heads see whitespace only as the gap before a word.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any
from zlib import crc32

import numpy
import regex
from numpy.typing import NDArray
from spacy.attrs import ENT_IOB, IDX, IS_ASCII, IS_SPACE, SHAPE, SPACY, SUFFIX
from spacy.tokens import Doc

NO_GAP, SPACE, LINE_BREAK, BLANK_LINE, FIRST = range(N_GAPS := 5)
"""What comes before a word. `FIRST` is for the first word of a document."""
IOB_INSIDE, IOB_OUTSIDE, IOB_BEGIN = 1, 2, 3
"""spaCy's values of `Token.ent_iob`. 0 is missing."""
BLANK_LINE_ODDS = 12.0
"""Added to the log-odds of a new sentence after a blank line, of which treebanks show none."""
CONTEXT = 2
"""How many words on each side give their shape to a word's features."""
ENDINGS = 1, 2, 4, 5, 6
"""The lengths of the endings in `letter_ids`. `feature_ids` has the last three letters."""


class Words:
    """All documents' tokens, numbered from 0. `attributes` are those to read, such as `TAG`."""

    def __init__(self, docs: Sequence[Doc], *attributes: int) -> None:
        self.docs = docs
        self.bounds = [0, *accumulate(map(len, docs))]
        """The number of each document's first token, followed by the total number of tokens."""
        names = [IS_SPACE, SPACY, *attributes]
        arrays = [numpy.zeros((0, len(names)), "uint64"), *(doc.to_array(names) for doc in docs)]
        is_space, has_space, *self.columns = numpy.concatenate(arrays).T
        """For each attribute, all tokens' values."""
        self.owners = numpy.arange(len(docs)).repeat(numpy.diff(self.bounds))
        """Each token's document."""
        self.rows = (is_space == 0).nonzero()[0]
        """The token number of each word."""
        self.gaps = self._gaps(is_space, has_space)
        """What comes before each word."""

    def _gaps(self, is_space: NDArray, has_space: NDArray) -> NDArray:
        gaps = (is_space | has_space)[self.rows - 1].astype(numpy.int64)
        if len(self.rows) < len(is_space):
            breaks = numpy.zeros(len(is_space), numpy.int64)
            for row in is_space.nonzero()[0].tolist():
                i = self.owners[row]
                breaks[row] = len(f"{self.docs[i][row - self.bounds[i]].text}.".splitlines()) - 1
            gaps += numpy.diff(breaks.cumsum()[self.rows], prepend=0).clip(0, 2)
        gaps[changes(self.owners[self.rows])] = FIRST
        return gaps

    def by_document(self, array: Any) -> Iterator[tuple[Doc, Any]]:
        """Each document that has tokens, with its part of an array with a row for each token."""
        for doc, (start, end) in zip(self.docs, pairwise(self.bounds), strict=True):
            if end > start:
                yield doc, array[start:end]

    def sentence_starts(self, marks: NDArray, odds: NDArray) -> tuple[NDArray, NDArray]:
        """Whether each token starts a sentence, and whether each word is free to start one.

        marks: Each token's `SENT_START`. Marks that are set are kept.
        odds: Each word's log-odds of starting a sentence.
        """
        starts = (marks == 1) | changes(self.owners)
        free = ~changes(starts.cumsum()[self.rows]) & (marks[self.rows] == 0)
        free &= ~numpy.concatenate(list(map(_is_inside, self.docs)))[self.rows]
        starts[self.rows[free & (odds + BLANK_LINE_ODDS * (self.gaps == BLANK_LINE) > 0)]] = True
        return starts, free


def _is_inside(doc: Doc) -> NDArray:
    """Whether each token continues an entity or a grapheme cluster, such as an emoji sequence."""
    iob, starts, is_ascii = doc.to_array([ENT_IOB, IDX, IS_ASCII]).astype(numpy.int64).T
    if is_ascii.all():
        return iob == IOB_INSIDE
    text = doc.text
    is_edge = numpy.zeros(len(text) + 1, bool)
    is_edge[numpy.cumsum([0, *map(len, regex.findall(r"\X", text))])] = True
    return (iob == IOB_INSIDE) | ~is_edge[starts]


def changes(values: NDArray) -> NDArray:
    """Whether each value differs from the one before it. The first does."""
    result = numpy.ones(len(values), bool)
    result[1:] = values[1:] != values[:-1]
    return result


def feature_ids(docs: Sequence[Doc], n_rows: int) -> NDArray:
    """`[tokens, features]`: rows of a table, for what an encoder may not see of a word.

    Those are its gap, its last letters, and the shapes (case, digits, punctuation) around it.
    All but the gap are hashed. Saved heads depend on these numbers.
    """
    words = Words(docs, SHAPE, SUFFIX)
    shapes, suffixes = (column[words.rows] for column in words.columns)
    # With zeros between the documents, a word's context never reaches into another.
    places = numpy.arange(len(shapes)) + CONTEXT * (words.gaps == FIRST).cumsum()
    padded = numpy.zeros(len(shapes) + CONTEXT * (len(docs) + 1), "uint64")
    padded[places] = shapes + (words.gaps != NO_GAP)
    keys = numpy.stack([suffixes, *(padded[places + i] for i in range(-CONTEXT, CONTEXT + 1))], 1)
    salts = numpy.arange(1, keys.shape[1] + 1, dtype="uint64") << numpy.uint64(40)
    mixed = ((keys + salts) * numpy.uint64(0x9E3779B97F4A7C15)) >> numpy.uint64(32)
    ids = numpy.zeros((len(words.owners), keys.shape[1] + 1), numpy.int64)
    ids[words.rows, 0] = words.gaps
    ids[words.rows, 1:] = N_GAPS + (mixed.astype(numpy.int64) * (n_rows - N_GAPS) >> 32)
    return ids


def letter_ids(docs: Sequence[Doc], n_rows: int) -> NDArray:
    """`[tokens, features]`: rows of a table, for each token's length, beginning and endings.

    A head needs these to count letters, which an encoder's pieces hide. Saved heads depend on them.
    """
    hashes = b"".join([_letter_hashes(token.text) for doc in docs for token in doc])
    return numpy.frombuffer(hashes, numpy.int64).reshape(-1, 2 + len(ENDINGS)) % n_rows


@lru_cache(maxsize=2**15)
def _letter_hashes(text: str) -> bytes:
    text = text.lower()
    keys = [f"{len(text)}", f"{len(text)} {text[:3]}", *(f"{-n} {text[-n:]}" for n in ENDINGS)]
    return numpy.array([crc32(key.encode()) for key in keys], numpy.int64).tobytes()
