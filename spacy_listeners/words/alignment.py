"""Which gold word each predicted token stands for. Every head learns through this alignment."""

from typing import NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.tokens import Doc
from spacy.training import Example

from ..errors import ListenersError

UNKNOWN = -1


class Alignment(NamedTuple):
    """Each field has one value for each predicted token. A whitespace token has no gold word."""

    first: NDArray
    last: NDArray
    """The first and the last gold word that the token overlaps, or `UNKNOWN`."""
    words: NDArray
    """The gold word whose annotation the token learns, or `UNKNOWN`.

    Of the words that start in the token, that is the one nearest the root of the gold tree.
    """
    is_part: NDArray
    """Whether the token only continues a gold word that started in an earlier token."""
    starts: NDArray
    """1 if the token starts a gold sentence, 0 if not, or `UNKNOWN`, as for the first word."""

    @property
    def rows(self) -> NDArray:
        """The tokens that have a gold word."""
        return (self.words != UNKNOWN).nonzero()[0]


def align(example: Example) -> Alignment:
    """Match the example's two tokenizations by their characters, ignoring case and whitespace."""
    (text, sizes), (gold_text, gold_sizes) = map(_letters, (example.predicted, example.reference))
    if text != gold_text:
        raise ListenersError(
            f"An example's text, {example.predicted.text[:60]!r}, differs from its reference's in "
            "more than case and whitespace. Make both from the same text."
        )
    ends, rows = sizes.cumsum(), sizes.nonzero()[0]
    ranges = gold_sizes.cumsum().searchsorted([ends - sizes, ends - 1], "right")
    first, last = numpy.where(sizes, ranges, UNKNOWN)

    offsets, deps, marks = example.reference.to_array([HEAD, DEP, SENT_START]).T
    last_before = numpy.full(len(sizes), UNKNOWN)
    last_before[rows[1:]] = last[rows[:-1]]
    is_part = (sizes > 0) & (last == last_before)
    words = numpy.where(is_part, last, numpy.maximum(first, last_before + 1))
    words[sizes == 0] = UNKNOWN
    if (with_several := (last > words).nonzero()[0]).size:
        # A word without an arc ranks after all words with one, and gold whitespace ranks last.
        depths = numpy.where(deps != 0, _depths(offsets), 4 * len(deps))
        depths[gold_sizes == 0] = 5 * len(deps)
        for row in with_several:
            words[row] += depths[words[row] : last[row] + 1].argmin()

    here, before = words[rows[1:]], words[rows[:-1]]
    sentences = (marks == 1).cumsum()
    is_start = sentences[here] != sentences[before]
    is_known = is_start | (marks[here] != 0)
    if deps.any():  # spaCy derives the marks from the arcs, so they are wrong where arcs lack.
        is_known &= (deps[here] != 0) & (deps[before] != 0)
    starts = numpy.full(len(sizes), UNKNOWN)
    starts[rows[1:][is_known]] = is_start[is_known]
    return Alignment(first, last, words, is_part, starts)


def _letters(doc: Doc) -> tuple[str, NDArray]:
    """A document's text without case and whitespace, and each token's length in that text."""
    tokens = ["".join(token.text.split()).casefold() for token in doc]
    return "".join(tokens), numpy.array(list(map(len, tokens)), int)


def _depths(offsets: NDArray) -> NDArray:
    """How many arcs lead from each word to its root. `offsets` lead from each word to its head."""
    ancestors = offsets.astype(numpy.int64) + numpy.arange(len(offsets))
    depths = (offsets != 0).astype(int)
    for _ in range(len(offsets).bit_length()):  # Doubling each jump also ends if arcs form a cycle.
        depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
    return depths
