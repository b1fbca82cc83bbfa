"""An encoder at one moment, and running those of its layers that no other encoder has run yet."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from weakref import WeakKeyDictionary, WeakSet, ref

from spacy.tokens import Doc
from thinc.api import Ops

from ..encoder.devices import pack_size
from ..encoder.encoder import Encoder
from ..encoder.pieces.windows import Pack, Windower
from ..encoder.runtimes.runtime import FROM_IDS, States
from ..errors import ListenersError
from .output import Output, View, tokens_key
from .plan import Gatherer, Gradients, Plan
from .saving import Contents
from .settings import Settings
from .stages import Stage, stages_of

Views = dict[View, list[Output]]


class Pass:
    """One batch of documents, and the states that encoders with equal lower layers share for it.

    The first encoder that runs keeps its states at each layer where another one's weights start to
    differ. That one starts from there when its head asks, so a disabled head costs nothing.
    """

    def __init__(self, docs: Sequence[Doc]) -> None:
        self._docs = [ref(doc) for doc in docs]
        self._planned: tuple[list[bytes], Plan] | None = None
        self.states: WeakKeyDictionary[Stage, list[States]] = WeakKeyDictionary()
        """At each stage that is kept, the states of each pack."""
        self.served: WeakSet[Stage] = WeakSet()
        """The last stages of the encoders whose output has been gathered."""

    def docs(self) -> list[Doc]:
        """The documents, or none once any of them is gone or has other tokens than planned."""
        docs = [doc for reference in self._docs if (doc := reference()) is not None]
        changed = self._planned and self._planned[0] != list(map(tokens_key, docs))
        if changed or len(docs) < len(self._docs):
            self._docs, docs = [], []
        return docs

    def give_up(self) -> None:
        """Leave each document to be encoded when a head asks for it."""
        self._docs = []

    def plan(self, docs: Sequence[Doc], windower: Windower, budget: int) -> Plan:
        if self._planned is None:
            self._planned = list(map(tokens_key, docs)), Plan(docs, windower, budget)
        return self._planned[1]


class Snapshot:
    """All that an encoder's output depends on. For any change, the engine makes a new one.

    A thread that is predicting therefore never sees half of a change of settings. But a training
    step reuses the old snapshot's memory, so no thread may predict during a step.
    """

    def __init__(self, encoder: Encoder, windower: Windower, piece_budget: int) -> None:
        self.encoder, self.windower, self.piece_budget = encoder, windower, piece_budget
        self.root, self.stages = stages_of(encoder, (windower, piece_budget))

    def equals(self, other: "Snapshot") -> bool:
        """Compare by digests: weights trained here are other objects than their saved copies."""
        keys = ({n: w.key for n, w in each.encoder.weights.items()} for each in (self, other))
        return self.root is other.root and next(keys) == next(keys)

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
        """The passes that these documents belong to already, and a new pass for the rest."""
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
        for pack, states in _run(
            encoder, self.stages, each.states, plan, gatherer.heights, train=train
        ):
            gatherer.add(pack, states)
        if len(each.states) > n_kept or (self.root.is_fork and not each.served):
            # Keep the pass, whose plan or states other encoders can use. Passes are evicted by
            # size, so one without states still counts as the size of one layer's states.
            n_values = sum(len(pack.ids) for pack in plan.packs) * encoder.config.width
            n_bytes = 4 * n_values * max(1, len(each.states) - n_kept)
            self.root.passes.put(dict.fromkeys(docs, each), n_bytes)
        return gatherer


def make_snapshot(settings: Settings, contents: Contents, device: str) -> Snapshot:
    config, weights, splitter = contents.config, contents.weights, contents.splitter
    settings.origin.check(config)
    if splitter.n_pieces > config.n_pieces:
        raise ListenersError(
            f"The tokenizer has {splitter.n_pieces} pieces, but the weights have embeddings "
            f"for {config.n_pieces}. Use the tokenizer that belongs to these weights."
        )
    windower = settings.make_windower(config, splitter)
    encoder = Encoder(config, weights, settings, device)
    return Snapshot(encoder, windower, pack_size(settings.piece_budget, encoder.device))


def _run(
    encoder: Encoder,
    stages: Sequence[Stage],
    kept: WeakKeyDictionary[Stage, list[States]],
    plan: Plan,
    heights: Sequence[int],
    *,
    train: bool,
) -> Iterator[tuple[Pack, list[States]]]:
    """Each pack of the plan, with its states at these heights. Height 0 is the embeddings.

    kept: The pass's states. This starts from them, and adds those that other encoders will need.
    train: Only the frozen trunk runs as in prediction, and the layers above it build a graph.
    """
    trunk = encoder.trunk_height if train else encoder.config.n_layers
    known = {height: each for height in range(trunk + 1) if (each := kept.get(stages[height]))}
    usable = (h for h in known if all(lower in known for lower in heights if lower < h))
    start = max(usable, default=FROM_IDS)
    new: dict[int, list[States]] = {h: [] for h in _wanted_by_others(stages, start, trunk)}
    stops = sorted(h for h in {*new, *heights, trunk} if start < h <= trunk)
    learning = [height for height in heights if height > trunk]

    for i, pack in enumerate(plan.packs):
        states = {height: each[i] for height, each in known.items()}
        if stops:
            found = encoder.runtime.run(pack.ids, pack.lengths, states.get(start), start, stops)
            states.update(zip(stops, found, strict=True))
        for height, each in new.items():
            each.append(states[height])
        if learning:
            ids = plan.with_unknowns(pack, encoder.options.piece_dropout)
            arguments = ids, pack.lengths, states.get(trunk), trunk, learning
            found = encoder.torch_runtime.run(*arguments, train=True)
            states.update(zip(learning, found, strict=True))
        yield pack, [states[height] for height in heights]
    kept.update({stages[height]: each for height, each in new.items()})


def _wanted_by_others(stages: Sequence[Stage], start: int, trunk: int) -> set[int]:
    """The heights above `start` whose states other encoders, or their listeners, will need."""
    wanted = {height for height in range(start + 1, trunk + 1) if stages[height].is_fork}
    if start < trunk < len(stages) - 1 and len(stages[trunk].engines()) > 1:
        wanted.add(trunk)  # Copies that are still equal each train their own upper layers.
    for fork in sorted(wanted, reverse=True):
        if any(view.all_layers for view in stages[fork].readers().values()):
            return wanted | set(range(start + 1, fork))
    return wanted
