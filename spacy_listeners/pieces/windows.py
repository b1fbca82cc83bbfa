"""Cutting pieces into overlapping windows, and packing the windows of many documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy

from .splitter import Ints, Pieces


@dataclass(frozen=True)
class Window:
    """Piece ids between markers. The output at `positions` fills the batch's `rows`."""

    ids: Ints
    positions: Ints
    rows: Ints


@dataclass(frozen=True)
class Pack(Window):
    """Windows end to end."""

    lengths: list[int]


@dataclass(frozen=True)
class Windower:
    size: int
    """Pieces in a window at most, its two markers included."""
    overlap: int
    start_id: int
    end_id: int

    def __call__(self, docs: Sequence[Pieces]) -> tuple[list[Window], list[Ints]]:
        """The windows, and for each document how many rows each of its tokens has.

        Rows are numbered through the batch, in token order. A token has one for each of its
        pieces. One with no piece gets the start marker of an empty window: a piece inserted for
        it would change its neighbours' vectors.
        """
        windows = []
        lengths = []
        n_rows = 0
        for pieces in docs:
            counts = numpy.bincount(pieces.tokens, minlength=pieces.n_tokens)[: pieces.n_tokens]
            dropped = counts == 0
            lengths.append(counts + dropped)
            owners = pieces.tokens[: counts.sum()]
            rows = n_rows + numpy.arange(len(owners)) + dropped.cumsum()[owners]
            for start, stop, first, last in self._spans(len(pieces.ids)):
                kept = rows[first:last]
                positions = numpy.arange(len(kept)) + (first - start + 1)
                windows.append(Window(self._mark(pieces.ids[start:stop]), positions, kept))
            if dropped.any():
                rows = n_rows + lengths[-1].cumsum()[dropped] - 1
                windows.append(Window(self._mark(pieces.ids[:0]), numpy.zeros_like(rows), rows))
            n_rows += int(lengths[-1].sum())
        return windows, lengths

    def _spans(self, n_pieces: int) -> Iterator[tuple[int, int, int, int]]:
        """The fewest equally long windows that cover the pieces, and what is kept of each.

        An overlap is divided in the middle, so a piece comes from the window where it has the
        most context.
        """
        if not n_pieces:
            return
        n_windows = max(1, -(-(n_pieces - self.overlap) // (self.size - 2 - self.overlap)))
        length = -(-(n_pieces + (n_windows - 1) * self.overlap) // n_windows)
        starts = [i * (n_pieces - length) // max(1, n_windows - 1) for i in range(n_windows)]
        cuts = [0, *((a + length + b) // 2 for a, b in pairwise(starts)), n_pieces]
        for start, (first, last) in zip(starts, pairwise(cuts), strict=True):
            yield start, start + length, first, last

    def _mark(self, ids: Ints) -> Ints:
        return numpy.concatenate(([self.start_id], ids, [self.end_id]))


def pack(windows: Sequence[Window], budget: int) -> Iterator[Pack]:
    """Join windows, sorted by length, into packs of about equal size that fit the budget.

    A window longer than the budget makes a pack by itself.
    """
    total = sum(len(window.ids) for window in windows)
    target = total / max(1, -(-total // budget))
    group: list[Window] = []
    size = 0
    for window in sorted(windows, key=lambda window: -len(window.ids)):
        if group and (size >= target or size + len(window.ids) > budget):
            yield _join(group)
            group, size = [], 0
        group.append(window)
        size += len(window.ids)
    if group:
        yield _join(group)


def _join(windows: Sequence[Window]) -> Pack:
    lengths = [len(window.ids) for window in windows]
    offsets = accumulate(lengths, initial=0)
    return Pack(
        ids=numpy.concatenate([window.ids for window in windows]),
        positions=numpy.concatenate([window.positions + next(offsets) for window in windows]),
        rows=numpy.concatenate([window.rows for window in windows]),
        lengths=lengths,
    )
