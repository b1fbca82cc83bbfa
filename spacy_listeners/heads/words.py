"""A batch of documents as arrays, so that heads need no Python for each token.

A *word* is a token that isn't whitespace. Heads see whitespace only as the gap before a word.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import DEP, IS_SPACE, SENT_START, SHAPE, SPACY, SUFFIX
from spacy.tokens import Doc
from spacy.training import Example

from ..errors import ListenersError

NO_GAP, SPACE, LINE_BREAK, BLANK_LINE, FIRST = range(N_GAPS := 5)
"""What comes before a word. `FIRST` is for the first word of a document."""
UNKNOWN = -1
BLANK_LINE_ODDS = 12.0
"""Added to the log-odds of a new sentence after a blank line, of which treebanks show none."""
CONTEXT = 2
"""How many words on each side give their shape to a word's features."""


class Words:
    """Tokens are numbered through all documents. `attributes` are spaCy's, such as `TAG`."""

    def __init__(self, docs: Sequence[Doc], *attributes: int) -> None:
        self.docs = docs
        self.bounds = [0, *accumulate(map(len, docs))]
        """Each document's first token, and then the number of tokens."""
        names = [IS_SPACE, SPACY, *attributes]
        arrays = [numpy.zeros((0, len(names)), "uint64"), *(doc.to_array(names) for doc in docs)]
        is_space, has_space, *self.columns = numpy.concatenate(arrays).T
        """For each attribute, all tokens' values."""
        self.owners = numpy.arange(len(docs)).repeat(numpy.diff(self.bounds))
        """Each token's document."""
        self.rows = (is_space == 0).nonzero()[0]
        """Each word's token."""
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

        marks: Each token's `SENT_START`. Those that are set hold.
        odds: Each word's log-odds of starting a sentence.
        """
        starts = (marks == 1) | changes(self.owners)
        free = ~changes(starts.cumsum()[self.rows]) & (marks[self.rows] == 0)
        starts[self.rows[free & (odds + BLANK_LINE_ODDS * (self.gaps == BLANK_LINE) > 0)]] = True
        return starts, free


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


def gold_ranges(example: Example) -> tuple[NDArray, NDArray]:
    """For each predicted token, the first and the last gold word that it overlaps, or `UNKNOWN`."""
    tokens, words = (
        ["".join(token.text.split()) for token in doc]
        for doc in (example.predicted, example.reference)
    )
    sizes, gold_sizes = (numpy.array(list(map(len, each)), int) for each in (tokens, words))
    if "".join(tokens).lower() != "".join(words).lower():
        raise ListenersError(
            f"An example's text, {example.predicted.text[:60]!r}, differs from its reference's in "
            "more than case and whitespace. Make both from the same text."
        )
    ends, gold_ends = sizes.cumsum(), gold_sizes.cumsum()
    first, last = gold_ends.searchsorted([ends - sizes, ends - 1], "right")
    return numpy.where(sizes, first, UNKNOWN), numpy.where(sizes, last, UNKNOWN)


def gold_starts(example: Example) -> NDArray:
    """For each predicted token: 1 if it starts a gold sentence, 0 if not, or `UNKNOWN`.

    A document's first word is unknown, as there is nothing to learn from it.
    """
    first, last = gold_ranges(example)
    rows = (first != UNKNOWN).nonzero()[0]
    here, before = first[rows[1:]], last[rows[:-1]]
    marks, deps = example.reference.to_array([SENT_START, DEP]).T
    sentences = (marks == 1).cumsum()
    is_start = sentences[here] != sentences[before]
    is_known = is_start | (marks[here] != 0)
    if deps.any():  # spaCy derives the marks from the arcs, so they are wrong where those lack.
        is_known &= (deps[here] != 0) & (deps[before] != 0)
    starts = numpy.full(len(first), UNKNOWN)
    starts[rows[1:][is_known]] = is_start[is_known]
    return starts
