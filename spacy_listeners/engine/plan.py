"""From documents to packs: which piece ids to run, and where each state belongs afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc

from ..pieces.packing import Pack, pack
from ..pieces.splitter import Ints
from ..pieces.windows import Tokens, Windower
from .output import View


class Route(NamedTuple):
    """How one pack fills a view: the state at `positions[i] / divisors[i]` adds to `rows[i]`."""

    rows: Ints
    positions: Ints
    divisors: Ints


class Plan:
    """The packs of one batch. Pieces and tokens are numbered through all its documents.

    budget: The most pieces in a pack.
    """

    def __init__(self, docs: Sequence[Doc], windower: Windower, budget: int) -> None:
        windows = []
        self.lengths: list[Ints] = []
        """For each document, how many pieces each of its tokens has."""
        n_pieces = 0
        for doc in docs:
            own, lengths = windower(tokens_of(doc))
            windows += [replace(window, rows=window.rows + n_pieces) for window in own]
            self.lengths.append(lengths)
            n_pieces += int(lengths.sum())
        self.packs = list(pack(windows, budget))
        self._per_token = _joined(self.lengths)
        self._token_of_piece = numpy.arange(len(self._per_token)).repeat(self._per_token)
        self._n_windows = numpy.bincount(_joined([window.rows for window in windows]))

    def sizes(self, view: View) -> list[int]:
        """How many rows each document has in this view."""
        return [int(each.sum()) if view.pieces else len(each) for each in self.lengths]

    def route(self, packed: Pack, view: View) -> Route:
        """A piece is the mean over the windows that fill it, and a token that of its pieces."""
        n_windows = self._n_windows[packed.rows]
        if view.pieces:
            return Route(packed.rows, packed.positions, n_windows)
        tokens = self._token_of_piece[packed.rows]
        return Route(tokens, packed.positions, n_windows * self._per_token[tokens])


def tokens_of(doc: Doc, text: str | None = None) -> Tokens:
    """The text and each token's offsets. Pass the text if it is at hand: `doc.text` is slow."""
    starts, lengths = doc.to_array([IDX, LENGTH]).reshape(-1, 2).astype(numpy.int64).T
    return Tokens(doc.text if text is None else text, starts, starts + lengths)


def _joined(arrays: list[Ints]) -> Ints:
    return numpy.concatenate([numpy.zeros(0, numpy.int64), *arrays])
