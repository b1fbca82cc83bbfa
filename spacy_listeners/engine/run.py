"""From packs to states: running the layers that no other encoder has run for this batch yet."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary, WeakSet, ref

from spacy.tokens import Doc

from ..encoder.encoder import Encoder
from ..encoder.pieces.windows import Pack, Windower
from ..encoder.runtimes.runtime import FROM_IDS, States
from .output import tokens_key
from .plan import Plan
from .stages import Stage


class Pass:
    """One batch on its way through the encoders of a tree.

    The first encoder that runs leaves its states at each fork, and the others start from there
    when their heads ask. So a head that is disabled, and never asks, costs nothing.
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


def run(
    encoder: Encoder,
    stages: Sequence[Stage],
    kept: WeakKeyDictionary[Stage, list[States]],
    plan: Plan,
    heights: Sequence[int],
    *,
    train: bool,
) -> Iterator[tuple[Pack, list[States]]]:
    """Each pack of the plan, with its states at these heights.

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
    """The heights above `start` at which other encoders part, or which their listeners read."""
    wanted = {height for height in range(start + 1, trunk + 1) if stages[height].is_fork}
    if start < trunk < len(stages) - 1 and len(stages[trunk].engines()) > 1:
        wanted.add(trunk)  # Copies that are still equal each train their own upper layers.
    for fork in sorted(wanted, reverse=True):
        if any(view.all_layers for view in stages[fork].readers().values()):
            return wanted | set(range(start + 1, fork))
    return wanted
