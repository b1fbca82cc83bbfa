"""An encoder at one moment, and computing with it."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from spacy.tokens import Doc
from thinc.api import Ops

from ..encoder.encoder import Encoder
from ..pieces.windows import Windower
from .gather import Gatherer, Gradients
from .output import Output, View
from .plan import Plan
from .run import run
from .store import Store, get_store

Views = dict[View, list[Output]]


@dataclass(frozen=True)
class Snapshot:
    """All that an encoder's output depends on. A change to the engine makes a new snapshot."""

    encoder: Encoder
    windower: Windower
    piece_budget: int

    @cached_property
    def store(self) -> Store:
        """The output store of all encoders that compute the same as this one."""
        encoder = self.encoder
        weights = frozenset(encoder.weights.items())
        return get_store(
            (encoder.config, encoder.precision, weights, self.windower, self.piece_budget)
        )

    def predict(self, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable) -> list[Output]:
        """Take the output that waits for this reader, and compute the rest for all readers."""
        found = {doc: self.store.take(doc, reader) for doc in dict.fromkeys(docs)}
        outputs = {doc: output for doc, output in found.items() if output is not None}
        if missing := [doc for doc in found if doc not in outputs]:
            others = {other: v for other, v in self.store.readers().items() if other is not reader}
            views = self._gather(ops, missing, {view, *others.values()}, train=False).outputs()
            outputs.update(zip(missing, views[view], strict=True))
            self.store.put(
                {
                    doc: {other: views[v][i] for other, v in others.items()}
                    for i, doc in enumerate(missing)
                }
            )
        return [outputs[doc] for doc in docs]

    def begin_update(
        self, ops: Ops, weight_gradients: dict, docs: Sequence[Doc], views: Collection[View]
    ) -> tuple[Views, Callable[[Gradients], None]]:
        """Each view of each document, and a callback that adds to `weight_gradients`."""
        gatherer = self._gather(ops, docs, views, train=True)

        def backprop(gradients: Gradients) -> None:
            if pairs := gatherer.scatter(gradients):
                self.encoder.torch_runtime.backward(pairs, weight_gradients)

        return gatherer.outputs(), backprop

    def _gather(
        self, ops: Ops, docs: Sequence[Doc], views: Collection[View], *, train: bool
    ) -> Gatherer:
        encoder = self.encoder
        plan = Plan(docs, self.windower, self.piece_budget)
        runtime = encoder.torch_runtime if train else encoder.runtime
        gatherer = Gatherer(plan, views, encoder.config, runtime, ops)
        for pack, states in run(encoder, plan, gatherer.heights, train=train):
            gatherer.add(pack, states)
        return gatherer
