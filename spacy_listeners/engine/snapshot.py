"""An encoder at one moment, and computing with it."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from spacy.tokens import Doc
from thinc.api import Ops

from ..encoder.encoder import Encoder
from ..encoder.pieces.windows import Windower
from .gather import Gatherer, Gradients
from .output import Output, View
from .run import Pass, run
from .stages import stages_of

Views = dict[View, list[Output]]


class Snapshot:
    """All that an encoder's output depends on. For any change, the engine makes a new one.

    So a thread that is predicting never sees half of a change of settings. A training step reuses
    the old snapshot's memory, which is why nothing may predict during one.
    """

    def __init__(self, encoder: Encoder, windower: Windower, piece_budget: int) -> None:
        self.encoder, self.windower, self.piece_budget = encoder, windower, piece_budget
        self.root, self.stages = stages_of(encoder, (windower, piece_budget))

    def expect(self, docs: Sequence[Doc]) -> None:
        """Have these documents encoded together, once a head asks for any of them."""
        self.root.passes.put(dict.fromkeys(docs, Pass(list(dict.fromkeys(docs)))), 0)

    def predict(self, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable) -> list[Output]:
        """Take the output that waits for this reader, and compute the rest for all readers."""
        top = self.stages[-1]
        outputs = {doc: top.store.take(doc, reader) for doc in dict.fromkeys(docs)}
        for each, members in self._passes([doc for doc in outputs if outputs[doc] is None]):
            readers = top.readers() | {reader: view}
            try:
                views = self._gather(ops, each, members, {*readers.values()}, train=False).outputs()
            except Exception:
                if outputs.keys() >= set(members):
                    raise
                each.give_up()  # The fault may lie in a document that this reader did not ask for.
                return self.predict(ops, docs, view, reader)
            each.served.add(top)
            waiting = {
                doc: {one: views[its][i] for one, its in readers.items()}
                for i, doc in enumerate(members)
            }
            outputs.update((doc, waiting[doc].pop(reader)) for doc in members if doc in outputs)
            top.store.put(waiting)
        return [outputs[doc] for doc in docs]  # type: ignore[misc]

    def begin_update(
        self, ops: Ops, weight_gradients: dict, docs: Sequence[Doc], views: Collection[View]
    ) -> tuple[Views, Callable[[Gradients], None]]:
        """Each view of each document, and a callback that adds to `weight_gradients`."""
        each = self.root.passes.get(docs[0]) if docs else None
        if each is None or each.docs() != list(docs):
            each = Pass(docs)
        gatherer = self._gather(ops, each, docs, views, train=True)

        def backprop(gradients: Gradients) -> None:
            if pairs := gatherer.scatter(gradients):
                self.encoder.torch_runtime.backward(pairs, weight_gradients)

        return gatherer.outputs(), backprop

    def _passes(self, docs: list[Doc]) -> Iterator[tuple[Pass, list[Doc]]]:
        """The passes that these documents are in already, and a new one for the rest."""
        rest = dict.fromkeys(docs)
        for each in dict.fromkeys(filter(None, map(self.root.passes.get, docs))):
            if self.stages[-1] not in each.served and (members := each.docs()):
                for doc in members:
                    rest.pop(doc, None)
                yield each, members
        if rest:
            yield Pass(list(rest)), list(rest)

    def _gather(
        self, ops: Ops, each: Pass, docs: Sequence[Doc], views: Collection[View], *, train: bool
    ) -> Gatherer:
        encoder = self.encoder
        plan = each.plan(docs, self.windower, self.piece_budget)
        runtime = encoder.torch_runtime if train else encoder.runtime
        gatherer = Gatherer(plan, views, encoder.config, runtime, ops)
        n_kept = len(each.states)
        for pack, states in run(
            encoder, self.stages, each.states, plan, gatherer.heights, train=train
        ):
            gatherer.add(pack, states)
        if len(each.states) > n_kept or (self.root.is_fork and not each.served):
            # Remember the pass, whose plan or states other encoders can use. Its size bounds how
            # many are remembered, so it counts as the states of one height even if it keeps none.
            n_values = sum(len(pack.ids) for pack in plan.packs) * encoder.config.width
            n_bytes = 4 * n_values * max(1, len(each.states) - n_kept)
            self.root.passes.put(dict.fromkeys(docs, each), n_bytes)
        return gatherer
