"""From documents to packs of piece ids, and from the packs' states back to each document."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc
from spacy.util import minibatch
from thinc.api import Ops, torch2xp, xp2torch
from thinc.types import Floats3d

from ..encoder.config import EncoderConfig
from ..encoder.pieces.cues import PIECE_MASK
from ..encoder.pieces.splitter import Ints
from ..encoder.pieces.windows import Pack, Tokens, Window, Windower, pack
from ..encoder.runtimes.runtime import Runtime, States, Totals
from .finite import check_output
from .output import Output, View

Gradients = Mapping[tuple[View, int], Floats3d]
"""Gradients by view and by the document's index in the batch. A missing one is zero."""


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
        return numpy.where(is_hidden, packed.ids & ~PIECE_MASK | self._unknown_id, packed.ids)

    def sizes(self, view: View) -> list[int]:
        """How many rows each document has in this view."""
        if view.is_document:
            return [1] * len(self.lengths)
        return [int(each.sum()) if view.rows == "pieces" else len(each) for each in self.lengths]

    def route(self, packed: Pack, view: View) -> Route:
        """A piece's vector is the mean over its windows, and a token's the mean of its pieces."""
        if view.is_document:
            return self._route_to_documents(packed, view)
        n_windows = self._n_windows[packed.rows]
        if view.rows == "pieces":
            return Route(packed.rows, packed.positions, n_windows)
        tokens = self._token_of_piece[packed.rows]
        return Route(tokens, packed.positions, n_windows * self._per_token[tokens])

    def _route_to_documents(self, packed: Pack, view: View) -> Route:
        # Skip windows that have only the two markers, which exist for tokens without pieces.
        has_text = self._sizes > 2
        pooled = has_text | (numpy.bincount(self._owners, has_text) == 0)[self._owners]
        n_taken = pooled * (self._sizes if view.rows == "mean" else 1)
        divisors = numpy.bincount(self._owners, n_taken).astype(numpy.int64)
        sizes, taken = self._sizes[packed.members], n_taken[packed.members]
        in_window = numpy.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        documents = self._owners[packed.members].repeat(taken)
        return Route(documents, (in_window < taken.repeat(sizes)).nonzero()[0], divisors[documents])


def full_batches(stream: Iterable[Doc], batch_size: int, budget: int) -> Iterator[list[Doc]]:
    """Join spaCy's batches until they have `budget` tokens. A size of 1 never reads ahead."""
    docs: list[Doc] = []
    n_tokens = 0
    for batch in minibatch(stream, batch_size):
        docs += batch
        n_tokens += sum(len(doc) + 1 for doc in batch)
        if batch_size == 1 or n_tokens >= budget:
            yield docs
            docs, n_tokens = [], 0
    if docs:
        yield docs


def tokens_of(doc: Doc, text: str | None = None) -> Tokens:
    """The text and each token's offsets. Pass the text if it is at hand: `doc.text` is slow."""
    starts, lengths = doc.to_array([IDX, LENGTH]).reshape(-1, 2).astype(numpy.int64).T
    return Tokens(doc.text if text is None else text, starts, starts + lengths)


def _joined(arrays: list[Ints]) -> Ints:
    return numpy.concatenate([numpy.zeros(0, numpy.int64), *arrays])


class Gatherer:
    """Adds each pack's states into one array for each view, so that no pack has to be kept."""

    def __init__(
        self, plan: Plan, views: Collection[View], config: EncoderConfig, runtime: Runtime, ops: Ops
    ) -> None:
        self._plan, self._runtime, self._ops = plan, runtime, ops
        lowest = 0 if any(view.all_layers for view in views) else config.n_layers
        self.heights = range(lowest, config.n_layers + 1)
        """The heights whose states `add` takes."""
        self._bounds = {view: [0, *accumulate(plan.sizes(view))] for view in sorted(views)}
        self._totals = {
            view: runtime.zeros(
                (len(self.heights) if view.all_layers else 1, ends[-1], config.width)
            )
            for view, ends in self._bounds.items()
        }

    def add(self, pack: Pack, states: Sequence[States]) -> None:
        for view, totals in self._totals.items():
            rows, positions, divisors = self._plan.route(pack, view)
            layers = states if view.all_layers else states[-1:]
            self._runtime.add_rows(totals, rows, layers, positions, divisors)

    def outputs(self) -> dict[View, list[Output]]:
        """Each view of each document, once all packs have been added."""
        outputs = {}
        for view, totals in self._totals.items():
            whole: Any = totals if type(totals) is numpy.ndarray else torch2xp(totals.detach())
            check_output(whole)
            parts = self._by_document(view, self._ops.asarray(whole))
            if len(parts) > 1:  # Copy, so that one kept Doc doesn't keep the whole batch's array.
                parts = [part.copy() for part in parts]
            outputs[view] = list(map(Output, parts, self._plan.lengths))
        return outputs

    def scatter(self, gradients: Gradients) -> list[tuple[Totals, Totals]]:
        """For torch's backward pass: each view's output tensor, paired with its gradient."""
        pairs = []
        for view, totals in self._totals.items():
            if own := {i: d for (each, i), d in gradients.items() if each == view and d.size}:
                d_totals = self._ops.alloc3f(*totals.shape)
                d_documents = self._by_document(view, d_totals)
                for i, gradient in own.items():
                    d_documents[i][...] = self._ops.asarray(gradient)
                pairs.append((totals, xp2torch(d_totals, device=totals.device)))
        self._totals = {}  # A head may keep its backprop callback, which must not keep the graph.
        return pairs

    def _by_document(self, view: View, array: Any) -> list[Any]:
        return [array[:, start:stop] for start, stop in pairwise(self._bounds[view])]
