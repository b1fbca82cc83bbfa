"""Cutting documents into windows of pieces, in each way that `pieces` names, and packing them.

"per-token" and "per-span" give the pieces and windows that heads from other plugins were trained
on. As in those plugins, a token without a piece gets zeros: it has a row that no window fills. A
row that several windows fill gets the mean of their outputs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy

from ...errors import ListenersError
from .cues import cues_of
from .splitter import Ints, Splitter


@dataclass(frozen=True)
class Window:
    """Piece ids that are encoded together. Their vectors at `positions` go to the output `rows`."""

    ids: Ints
    positions: Ints
    rows: Ints


@dataclass(frozen=True)
class Pack(Window):
    """Several windows laid end to end, for one pass through the encoder."""

    lengths: list[int]
    members: list[int]
    """Each window's index in the list that was given to `pack`."""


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
    has_cues: bool = field(default=False, kw_only=True)
    """Whether a piece's id carries its token's cues: see `cues.py`."""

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
        """Cut the pieces that `align` gave into windows. Returns the same as `__call__`."""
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
        cues = numpy.append(cues_of(*tokens), 0)[pieces.tokens] if self.has_cues else 0
        return pieces.ids | cues, numpy.arange(len(pieces.ids)), pieces.tokens

    def mark(self, ids: Ints) -> Ints:
        """Put the start and end markers, such as `[CLS]` and `[SEP]`, around some ids."""
        return numpy.concatenate(([self.splitter.start_id], ids, [self.splitter.end_id]))


class RawTextWindower(Windower):
    """`pieces = "raw-text"`: the tokenizer's own ids, as a model fine-tuned elsewhere saw them.

    A piece that covers several tokens is not cut anew. It gives a row to each of them.
    """

    def align(self, tokens: Tokens) -> tuple[Ints, Ints, Ints]:
        ids, first, last = self.splitter.split_raw(tokens.text, tokens.ends)
        first[1:] = numpy.maximum(first[1:], last[:-1])  # Byte pieces may share a character.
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


@dataclass(frozen=True)
class PromptedWindower(RawTextWindower):
    """`pieces = "raw-text"` with a `prompt`, whose pieces give context and belong to no token."""

    prompt: str = ""

    @classmethod
    def of(cls, plain: Windower, prompt: str) -> "PromptedWindower":
        """A windower like `plain`, with this prompt in each window."""
        if type(plain) is not RawTextWindower:
            raise ListenersError('An encoder with a `prompt` needs pieces = "raw-text". Set that.')
        n_pieces = len(plain.splitter.encode_span(prompt)[0])
        if n_pieces > (most := (plain.size - 2 - plain.overlap) // 2):
            raise ListenersError(
                f"`prompt` has {n_pieces} pieces, and a window of {plain.size} has room for "
                f"{most}. Shorten it, or raise `window`."
            )
        return cls(plain.splitter, plain.size, plain.overlap, plain.limit, prompt)

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        # The prompt is split together with the text, as token 0, since the space between them
        # may be part of the text's first piece.
        shift, end = len(self.prompt), len(self.prompt.rstrip())
        starts, ends = numpy.r_[0, tokens.starts + shift], numpy.r_[end, tokens.ends + shift]
        ids, pieces, owners = self.align(Tokens(self.prompt + tokens.text, starts, ends))
        in_text = owners > 0
        n = int(pieces[in_text].min(initial=len(ids)))
        windows, counts = replace(self, size=self.size - n).cut(
            ids[n:], pieces[in_text] - n, owners[in_text] - 1, len(tokens.ends)
        )
        for i, each in enumerate(windows):
            if len(each.ids) > 2:  # A window of two markers serves the tokens that have no piece.
                windows[i] = Window(
                    numpy.insert(each.ids, 1, ids[:n]), each.positions + n, each.rows
                )
        if n == len(ids):  # A text without pieces has the document vector of the prompt alone.
            windows.append(Window(self.mark(ids), ids[:0], ids[:0]))
        return windows, counts


class PerTokenWindower(Windower):
    """spacy-curated-transformers: each token is split alone, and only the document has markers."""

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        text, starts, ends = tokens
        parts = [
            self.splitter.encode_token(text[start:end], start > previous)
            for start, end, previous in zip(starts, ends, [0, *ends], strict=False)
        ]
        counts = numpy.fromiter(map(len, parts), numpy.int64)
        ids = self.mark(numpy.fromiter(chain.from_iterable(parts), numpy.int64))
        rows = numpy.arange(counts.sum()) + (counts == 0).cumsum().repeat(counts)
        windows = []
        for start in range(0, len(ids) - 1, self.size - self.overlap):
            kept = numpy.arange(max(start, 1), min(start + self.size, len(ids) - 1))
            windows.append(Window(ids[start : start + self.size], kept - start, rows[kept - 1]))
        return windows, counts.clip(1)


class PerSpanWindower(Windower):
    """spacy-transformers: `size` and `overlap` count tokens, and each span is split as a text.

    A token has a row for each piece that touches it, in each span.
    """

    def check(self) -> None:
        self.check_overlap(self.size - 1)

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        text, starts, ends = tokens
        found = []
        stop = max(len(starts) - self.overlap, min(1, len(starts)))
        for first in range(0, stop, self.size - self.overlap):
            begin = starts[first]
            ids, offsets = self.splitter.encode_span(
                text[begin : ends[first : first + self.size][-1]]
            )
            pieces, owners = _touching(offsets + begin, starts, ends)
            # Where spacy-transformers would truncate a span, it becomes several windows.
            for start, end, low, high in even_spans(len(ids), self.limit, self.limit // 8):
                kept = slice(*pieces.searchsorted([low, high]))
                found.append((self.mark(ids[start:end]), pieces[kept] - start + 1, owners[kept]))
        owners = numpy.concatenate([starts[:0], *(owners for _, _, owners in found)])
        counts = numpy.bincount(owners, minlength=len(starts))
        rows = owners.argsort(kind="stable").argsort() + (counts == 0).cumsum()[owners]
        parts = numpy.split(rows, numpy.cumsum([len(owners) for _, _, owners in found]))
        windows = [Window(*each[:2], part) for each, part in zip(found, parts, strict=False)]
        return windows, counts.clip(1)


def _touching(offsets: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Pair each piece with each token that it touches, and return the two sides of the pairs.

    `offsets` is `[pieces, 2]`. A piece for a space alone goes to the token before it.
    """
    low, high = offsets.T
    stop = starts.searchsorted(high)
    first = numpy.minimum(ends.searchsorted(low, "right"), stop - 1)
    return expand_ranges(first, numpy.where(high > low, stop - first, 0))
