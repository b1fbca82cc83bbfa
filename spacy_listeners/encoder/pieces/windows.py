"""Cutting a document into overlapping windows of pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy

from ...errors import ListenersError
from .packing import Window
from .splitter import Ints, Splitter

DEFAULT_WINDOW = 256


class Tokens(NamedTuple):
    """A document's text, and the character offsets of its tokens, `[tokens]`."""

    text: str
    starts: Ints
    ends: Ints


@dataclass(frozen=True)
class Windower:
    """`pieces = "whole-text"`: the text is split as a whole, and no piece covers two tokens."""

    splitter: Splitter
    size: int
    """Pieces in a window at most, its two markers included."""
    overlap: int
    limit: int
    """The most pieces that the model has positions for."""

    @classmethod
    def create(
        cls, splitter: Splitter, size: int | None, overlap: int | None, limit: int
    ) -> "Windower":
        """Make a windower, with defaults for a `size` or an `overlap` that is `None`."""
        size = size or min(DEFAULT_WINDOW, limit)
        windower = cls(splitter, size, size // 8 if overlap is None else overlap, limit)
        windower.check()
        return windower

    def check(self) -> None:
        """Refuse a window that the model has no positions for, or too large an overlap."""
        if not 3 <= self.size <= self.limit:
            raise ListenersError(
                f"`window` is {self.size}, but the model has positions for {self.limit} "
                f"pieces. Write a window of at most {self.limit}, or leave it out: "
                "longer documents are cut into several windows."
            )
        self.check_overlap((self.size - 2) * 3 // 4)

    def check_overlap(self, most: int) -> None:
        if self.overlap > most:
            raise ListenersError(
                f"`overlap` is {self.overlap}. With a window of {self.size}, write at most {most}."
            )

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        """Cut a document into windows. Also returns how many rows each token has, `[tokens]`.

        A token has a row for each of its pieces, and rows are in token order. A token with no
        piece, such as a line break for BERT, has one row: the start marker of an empty window.
        Inserting a piece for it would change its neighbours' vectors.
        """
        return self.cut(*self.align(tokens), len(tokens.ends))

    def cut(
        self, ids: Ints, pieces: Ints, owners: Ints, n_tokens: int
    ) -> tuple[list[Window], Ints]:
        """The result of `__call__`, from that of `align`."""
        counts = numpy.bincount(owners, minlength=n_tokens)[:n_tokens]
        dropped = counts == 0
        owners = owners[: counts.sum()]  # A space after the last token belongs to no token.
        pieces = pieces[: len(owners)]
        rows = numpy.arange(len(owners)) + dropped.cumsum()[owners]
        windows = []
        for start, stop, first, last in even_spans(len(ids), self.size, self.overlap):
            kept = slice(pieces.searchsorted(first), pieces.searchsorted(last))
            windows.append(Window(self.mark(ids[start:stop]), pieces[kept] - start + 1, rows[kept]))
        counts += dropped
        if dropped.any():
            rows = counts.cumsum()[dropped] - 1
            windows.append(Window(self.mark(ids[:0]), numpy.zeros_like(rows), rows))
        return windows, counts

    def align(self, tokens: Tokens) -> tuple[Ints, Ints, Ints]:
        """The document's piece ids, and for each row its piece and its token, in rising order."""
        pieces = self.splitter(tokens.text, tokens.ends)
        return pieces.ids, numpy.arange(len(pieces.ids)), pieces.tokens

    def mark(self, ids: Ints) -> Ints:
        """Put the start and end markers, such as `[CLS]` and `[SEP]`, around some ids."""
        return numpy.concatenate(([self.splitter.start_id], ids, [self.splitter.end_id]))


class RawTextWindower(Windower):
    """`pieces = "raw-text"`: the tokenizer's own ids, as a model fine-tuned elsewhere saw them.

    A piece that covers several tokens is not cut anew. It gives a row to each of them.
    """

    def align(self, tokens: Tokens) -> tuple[Ints, Ints, Ints]:
        ids, first, last = self.splitter.split_raw(tokens.text, tokens.ends)
        first[1:] = numpy.maximum(first[1:], last[:-1])  # Pieces may share characters.
        return ids, *expand_ranges(first, last + 1 - first)


def expand_ranges(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """List the members of some ranges. Returns each member's range, and the member itself."""
    ranges = numpy.arange(len(sizes)).repeat(sizes)
    return ranges, starts[ranges] + numpy.arange(len(ranges)) - (sizes.cumsum() - sizes)[ranges]


def even_spans(n_pieces: int, size: int, overlap: int) -> Iterator[tuple[int, int, int, int]]:
    """The fewest equally long windows that cover the pieces, and what is kept of each.

    Yields `start, stop, first, last`: the window holds the pieces `start:stop`, and the output of
    `first:last` is kept. An overlap is divided in the middle, so a piece comes from the window
    where it has the most context.
    """
    if not n_pieces:
        return
    n_windows = max(1, -(-(n_pieces - overlap) // (size - 2 - overlap)))
    length = -(-(n_pieces + (n_windows - 1) * overlap) // n_windows)
    starts = [i * (n_pieces - length) // max(1, n_windows - 1) for i in range(n_windows)]
    cuts = [0, *((a + length + b) // 2 for a, b in pairwise(starts)), n_pieces]
    for start, (first, last) in zip(starts, pairwise(cuts), strict=True):
        yield start, start + length, first, last
