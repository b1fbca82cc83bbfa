"""Packing the windows of many documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy

from .splitter import Ints


@dataclass(frozen=True)
class Window:
    """Piece ids that attend to each other. The output at `positions` fills `rows`."""

    ids: Ints
    positions: Ints
    rows: Ints


@dataclass(frozen=True)
class Pack(Window):
    """Windows end to end."""

    lengths: list[int]
    members: list[int]
    """Each window's place among those that were packed."""


def pack(windows: Sequence[Window], budget: int) -> Iterator[Pack]:
    """Join windows, sorted by length, into packs of about equal size that fit the budget.

    A window longer than the budget makes a pack by itself.
    """
    total = sum(len(window.ids) for window in windows)
    target = total / max(1, -(-total // budget))
    group: list[int] = []
    size = 0
    for i in sorted(range(len(windows)), key=lambda i: -len(windows[i].ids)):
        if group and (size >= target or size + len(windows[i].ids) > budget):
            yield _join([windows[member] for member in group], group)
            group, size = [], 0
        group.append(i)
        size += len(windows[i].ids)
    if group:
        yield _join([windows[member] for member in group], group)


def _join(windows: Sequence[Window], members: list[int]) -> Pack:
    lengths = [len(window.ids) for window in windows]
    offsets = accumulate(lengths, initial=0)
    return Pack(
        ids=numpy.concatenate([window.ids for window in windows]),
        positions=numpy.concatenate([window.positions + next(offsets) for window in windows]),
        rows=numpy.concatenate([window.rows for window in windows]),
        lengths=lengths,
        members=members,
    )
