"""Cutting a document into overlapping windows of pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy

from ..errors import ListenersError
from .packing import Window
from .splitter import Ints, Splitter

DEFAULT_WINDOW = 256


class Tokens(NamedTuple):
    text: str
    starts: Ints
    ends: Ints


@dataclass(frozen=True)
class Windower:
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
        size = size or min(DEFAULT_WINDOW, limit)
        windower = cls(splitter, size, size // 8 if overlap is None else overlap, limit)
        windower.check()
        return windower

    def check(self) -> None:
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
        """The windows, and how many rows each token has. Rows are in token order.

        A token has a row for each of its pieces. One with no piece gets the start marker of an
        empty window: a piece inserted for it would change its neighbours' vectors.
        """
        pieces = self.splitter(tokens.text, tokens.ends)
        counts = numpy.bincount(pieces.tokens, minlength=pieces.n_tokens)[: pieces.n_tokens]
        dropped = counts == 0
        owners = pieces.tokens[: counts.sum()]
        rows = numpy.arange(len(owners)) + dropped.cumsum()[owners]
        windows = []
        for start, stop, first, last in even_spans(len(pieces.ids), self.size, self.overlap):
            kept = rows[first:last]
            positions = numpy.arange(len(kept)) + (first - start + 1)
            windows.append(Window(self.mark(pieces.ids[start:stop]), positions, kept))
        counts += dropped
        if dropped.any():
            rows = counts.cumsum()[dropped] - 1
            windows.append(Window(self.mark(pieces.ids[:0]), numpy.zeros_like(rows), rows))
        return windows, counts

    def mark(self, ids: Ints) -> Ints:
        return numpy.concatenate(([self.splitter.start_id], ids, [self.splitter.end_id]))


def even_spans(n_pieces: int, size: int, overlap: int) -> Iterator[tuple[int, int, int, int]]:
    """The fewest equally long windows that cover the pieces, and what is kept of each.

    An overlap is divided in the middle, so a piece comes from the window where it has the most
    context.
    """
    if not n_pieces:
        return
    n_windows = max(1, -(-(n_pieces - overlap) // (size - 2 - overlap)))
    length = -(-(n_pieces + (n_windows - 1) * overlap) // n_windows)
    starts = [i * (n_pieces - length) // max(1, n_windows - 1) for i in range(n_windows)]
    cuts = [0, *((a + length + b) // 2 for a, b in pairwise(starts)), n_pieces]
    for start, (first, last) in zip(starts, pairwise(cuts), strict=True):
        yield start, start + length, first, last
