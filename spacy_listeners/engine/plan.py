"""From documents to packs: which piece ids to run, and where each state belongs afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc

from ..encoder.pieces.splitter import Ints
from ..encoder.pieces.windows import Pack, Tokens, Window, Windower, pack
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
        windows: list[Window] = []
        owners: list[int] = []
        self.lengths: list[Ints] = []
        """For each document, how many pieces each of its tokens has."""
        n_pieces = 0
        for i, doc in enumerate(docs):
            own, lengths = windower(tokens_of(doc))
            if not own:  # Even an empty document has a document vector: that of the two markers.
                own = [Window(windower.mark(lengths[:0]), lengths[:0], lengths[:0])]
            windows += [Window(each.ids, each.positions, each.rows + n_pieces) for each in own]
            owners += [i] * len(own)
            self.lengths.append(lengths)
            n_pieces += int(lengths.sum())
        self.packs = list(pack(windows, budget))
        self._unknown_id = windower.splitter.unknown_id
        self._per_token = _joined(self.lengths)
        self._token_of_piece = numpy.arange(len(self._per_token)).repeat(self._per_token)
        self._n_windows = numpy.bincount(_joined([window.rows for window in windows]))
        self._owners = numpy.array(owners, numpy.int64)
        self._sizes = numpy.array([len(window.ids) for window in windows], numpy.int64)

    def with_unknowns(self, packed: Pack, rate: float) -> Ints:
        """A pack's ids for training: each piece of text is the unknown piece at this rate."""
        if not rate or self._unknown_id is None:
            return packed.ids
        ends = numpy.cumsum(packed.lengths)
        is_hidden = numpy.random.random(len(packed.ids)) < rate
        is_hidden[ends - packed.lengths] = is_hidden[ends - 1] = False  # The markers stay.
        return numpy.where(is_hidden, self._unknown_id, packed.ids)

    def sizes(self, view: View) -> list[int]:
        """How many rows each document has in this view."""
        if view.is_document:
            return [1] * len(self.lengths)
        return [int(each.sum()) if view.rows == "pieces" else len(each) for each in self.lengths]

    def route(self, packed: Pack, view: View) -> Route:
        """A piece is the mean over the windows that fill it, and a token that of its pieces."""
        if view.is_document:
            return self._route_to_documents(packed, view)
        n_windows = self._n_windows[packed.rows]
        if view.rows == "pieces":
            return Route(packed.rows, packed.positions, n_windows)
        tokens = self._token_of_piece[packed.rows]
        return Route(tokens, packed.positions, n_windows * self._per_token[tokens])

    def _route_to_documents(self, packed: Pack, view: View) -> Route:
        # A window of two markers alone serves tokens without pieces. It is no part of the text.
        has_text = self._sizes > 2
        pooled = has_text | (numpy.bincount(self._owners, has_text) == 0)[self._owners]
        n_taken = pooled * (self._sizes if view.rows == "mean" else 1)
        divisors = numpy.bincount(self._owners, n_taken).astype(numpy.int64)
        sizes, taken = self._sizes[packed.members], n_taken[packed.members]
        in_window = numpy.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        documents = self._owners[packed.members].repeat(taken)
        return Route(documents, (in_window < taken.repeat(sizes)).nonzero()[0], divisors[documents])


def tokens_of(doc: Doc, text: str | None = None) -> Tokens:
    """The text and each token's offsets. Pass the text if it is at hand: `doc.text` is slow."""
    starts, lengths = doc.to_array([IDX, LENGTH]).reshape(-1, 2).astype(numpy.int64).T
    return Tokens(doc.text if text is None else text, starts, starts + lengths)


def _joined(arrays: list[Ints]) -> Ints:
    return numpy.concatenate([numpy.zeros(0, numpy.int64), *arrays])
