"""From states to each listener's view of each document, and the listeners' gradients back."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
from thinc.api import Ops, torch2xp, xp2torch
from thinc.types import Floats3d

from ..encoder.config import EncoderConfig
from ..encoder.pieces.windows import Pack
from ..encoder.runtimes.runtime import Runtime, States, Totals
from .finite import check_output
from .output import Output, View
from .plan import Plan

Gradients = Mapping[tuple[View, int], Floats3d]
"""By view and by the document's place in the batch. What is missing is zero."""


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
            if len(parts) > 1:  # One document that is kept must not keep its whole batch alive.
                parts = [part.copy() for part in parts]
            outputs[view] = list(map(Output, parts, self._plan.lengths))
        return outputs

    def scatter(self, gradients: Gradients) -> list[tuple[Totals, Totals]]:
        """The totals of each view that has a gradient, each beside that gradient. For torch."""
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
