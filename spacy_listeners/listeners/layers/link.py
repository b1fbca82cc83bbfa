"""Which encoder a listener reads: the states of its link, and every transition between them.

A head must keep the encoder weights that it learned with. docs/architecture.md has the states and
the transitions in one table. No other module assigns `shared`, `copy` or `is_wrapped`.
"""

import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import srsly
from spacy.util import logger
from thinc.api import Model, deserialize_attr, serialize_attr

from ...encoder.weights.weight import Weight
from ...engine.engine import Engine
from ...engine.history import Dependent
from ...engine.output import View
from ...errors import ListenersError, ListenersWarning
from ...files import check_format

FORMAT = 3
NO_ENCODER = (
    'has no encoder to listen to. Put a component with factory = "shared_encoder" before it, and '
    "don't exclude that. To use a head alone, call `replace_listeners` while it has its encoder."
)
# Why a head holds a copy. Each reason ends a logged sentence, and checkpoints store it.
LEFT_OUT = "it is frozen, disabled or excluded while that encoder is trained"
UNANNOTATED = "it gets no annotation while that encoder is trained"
ELSEWHERE = "no encoder before it in the pipeline has them"
RELOADED = "other weights were loaded into that encoder"
LEAST_PATIENCE, PATIENCE_PER_MISSED_STEP = 100, 4


class LinkState(Enum):
    UNLINKED = auto()
    """The listener has no encoder, and calling it is an error."""
    FOLLOWING = auto()
    """The head predicts from a shared encoder, and learns with it."""
    HOLDING = auto()
    """The head predicts from a copy of the weights that it learned with, until it learns again."""
    OWNING = auto()
    """The listener is inside a wrapper, which has an encoder for this head alone."""


@dataclass
class Turns:
    """Tells a head whose annotation is in only some batches from one that training left behind.

    The first time that a head has no annotation for an encoder's step, it holds a copy. If it
    learns again under the same optimizer, it is taking turns, and follows through later gaps.
    """

    missed: int = 0
    """The steps without annotation since the head last learned."""
    patience: int = 0
    """How many such steps in a row the head may miss and still follow."""

    def miss(self) -> bool:
        """Count a step without annotation, and say whether the head keeps following."""
        self.missed += 1
        return self.missed <= self.patience

    def come_back(self) -> None:
        if self.missed:
            earned = max(LEAST_PATIENCE, PATIENCE_PER_MISSED_STEP * self.missed)
            self.missed, self.patience = 0, max(self.patience, earned)


@dataclass(eq=False)
class Link(Dependent):
    """All the state of a listener, in its `attrs["link"]`.

    The first three fields come from the listener's config block, and are never saved.
    """

    upstream: str
    view: View
    grad_factor: float
    state_id: str | None = None
    """The state id of the encoder weights that the head last learned with."""
    saved_upstream: str | None = None
    """The encoder's name when the head was saved. It is cleared once the two are connected."""
    shared: Engine | None = None
    """The shared encoder that the head learns with."""
    copy: Engine | None = None
    """The encoder that the head predicts from while it is holding."""
    is_wrapped: bool = False
    is_left_out: bool = True
    """Whether the last `nlp.update` didn't run the head: it is frozen, disabled or excluded."""
    turns: Turns = field(default_factory=Turns)
    # The other fields only serve messages.
    head: str | None = None
    why_held: str = ELSEWHERE
    why_unlinked: str = NO_ENCODER
    has_never_learned: bool = False
    said: set[str] = field(default_factory=set)

    @property
    def state(self) -> LinkState:
        if self.is_wrapped:
            return LinkState.OWNING
        if self.copy:
            return LinkState.HOLDING
        return LinkState.FOLLOWING if self.shared else LinkState.UNLINKED

    def resolve(self, *, is_train: bool = False) -> Engine:
        """The encoder that a following or holding listener reads. An unlinked one raises."""
        if engine := (self.shared or self.copy) if is_train else (self.copy or self.shared):
            return engine
        listener = f"The listener in {self.head!r}" if self.head else "A listener"
        raise ListenersError(f"{listener} {self.why_unlinked}")

    @property
    def _learned_with(self) -> Engine | None:
        """The copy or the shared encoder, if either has the weights that the head learned with."""
        is_current = self.shared and self.state_id and self.state_id == self.shared.history.state_id
        return self.copy or (self.shared if is_current else None)

    # Transitions

    def attach(self, shared: Engine | None) -> None:
        """Learn with this shared encoder from now on, or with none. A held copy stays."""
        if self.shared and self.shared is not shared:
            self.shared.readers.pop(self, None)
        self.shared = shared
        if shared:
            shared.readers[self] = self.view

    def follow(self, engine: Engine) -> None:
        """Count the engine's current weights as those that the head learned with."""
        self.state_id, self.copy, self.why_held = engine.history.state_id, None, ELSEWHERE
        self.said.clear()

    def hold(self, why: str) -> None:
        """Copy the shared encoder, if it still has the weights that the head learned with."""
        if not self.copy and (shared := self._learned_with):
            self.copy, self.why_held = shared.copy_for(self.view), why

    def own(self) -> None:
        """Read only the encoder of the wrapper that the listener is being put into."""
        self.attach(None)
        self.copy, self.is_wrapped = None, True

    def learn_from(self, engine: Engine) -> None:
        """The head has a gradient for this engine's output, so it follows the engine's step."""
        if engine is not self.copy:
            self.follow(engine)
            engine.history.enrol(self)
            self.turns.come_back()
            self.has_never_learned = False

    def before_step(self, *, is_first: bool) -> None:
        shared = self.resolve(is_train=True)
        if is_first:
            self.turns = Turns()
        if self in shared.history.followers:
            return
        if self.is_left_out:
            self.hold(LEFT_OUT)
        elif self.turns.miss() and self._learned_with is shared:
            shared.history.enrol(self)
        else:
            self.hold(UNANNOTATED)

    def before_loading(self) -> None:
        self.hold(RELOADED)

    def connect(
        self, encoders: Mapping[str, Engine], named: list[str], misfit: Callable[[Engine], object]
    ) -> None:
        """Choose a shared encoder: first by the head's weights, and only then by `upstream`.

        encoders: The shared encoders before the head in its pipeline, by name.
        named: The names among them that `upstream` can mean.
        misfit: Is true of an encoder with other sizes than the head was initialized for.
        """
        if self.saved_upstream and self.saved_upstream in encoders:  # The head was just loaded.
            self.attach(engine := encoders[self.saved_upstream])
            self.saved_upstream = None
            if self.state_id == engine.history.state_id:
                self.follow(engine)
        current, own = self.shared, self._learned_with
        for name in sorted(encoders, key=lambda n: (encoders[n] is not current, n not in named)):
            if own and encoders[name].gives_same(own):
                if encoders[name] is not own:
                    self.attach(encoders[name])
                    self.follow(encoders[name])
                return

        has_learned, is_here = self.state_id is not None, current in encoders.values()
        chosen = encoders[named[0]] if len(named) == 1 else None
        if is_here and (has_learned or not named):
            chosen = current  # The head stays with its encoder, even if that has been renamed.
        if chosen and not (own and misfit(chosen)):
            self.hold(ELSEWHERE)
            self.attach(chosen)
        elif is_here or not has_learned:
            self.attach(None)
        # A trained head that has no encoder here keeps following the one that it came with.

    def resume(self, state_id: str | None, weights: Mapping[str, Weight], why: str | None) -> None:
        """Follow or hold as a training checkpoint says, once the shared encoder is restored.

        state_id: That of the weights which the head learned with.
        weights: The tensors of the head's copy, or none if the checkpoint has no copy.
        """
        shared = self.resolve(is_train=True)
        has_weights = self.copy and self.copy.history.state_id == state_id
        if not has_weights or state_id == shared.history.state_id:
            self.copy = shared.copy_for(self.view) if weights else None
            if self.copy:
                device = shared.snapshot.encoder.device
                self.copy.assign({name: weight.to(device) for name, weight in weights.items()})
                self.copy.history.state_id = state_id
        if self.copy:
            self.why_held = why or self.why_held
            # The optimizer's averages are those of the shared encoder's later weights.
            self.copy.optimizer_keys.renew(keep_borrowed=False)

    def drop_copy(self) -> None:
        """For a listener that only ever trains, and so never reads its copy."""
        if self.shared:
            self.copy = None

    def __deepcopy__(self, memo: dict) -> "Link":
        """A copied head keeps listening to the same encoder, unless that is being copied too."""
        copied = replace(self, turns=replace(self.turns), said=set(self.said))
        if id(self.shared) in memo:
            copied.attach(memo[id(self.shared)])
        return copied

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        self.attach(self.shared)

    # Messages

    def announce_copy(self) -> None:
        """Log, once, that the head uses a copy. A copy that is never used is never logged."""
        if self.why_held not in self.said:
            self.said.add(self.why_held)
            engine = self.resolve()
            size = sum(each.nbytes for each in engine.snapshot.encoder.weights.values())
            awaits_first_turn = self.has_never_learned and self.why_held == UNANNOTATED
            logger.log(
                logging.INFO if awaits_first_turn else logging.WARNING,
                f"{self.head!r} keeps a copy of the weights of {engine.name!r} that it learned "
                f"with, because {self.why_held}. That costs up to {size / 1e6:,.1f} MB and a "
                "pass of its own.",
            )

    def mismatch(self, engine: Engine) -> str | None:
        """A message, if neither a copy nor this engine has the weights of the head's training."""
        if self.copy or self.state_id in (None, engine.history.state_id):
            return None
        return (
            f"The component {self.head!r} was trained on another encoder than the one that "
            "it was saved with, so its predictions may be wrong. Train it again, or source it from "
            "a saved pipeline in which it still works."
        )

    def warn_of_mismatch(self, engine: Engine) -> None:
        if (message := self.mismatch(engine)) and message not in self.said:
            warnings.warn(message, ListenersWarning, stacklevel=2)
            self.said.add(message)


def link_of(listener: Model) -> Link:
    return listener.attrs["link"]


@serialize_attr.register(Link)
def _save(_: Link, link: Link, name: str, model: Model) -> bytes:
    # `rename_pipe` and sourcing can rename an encoder, and neither edits its listeners' configs.
    name_now = link.saved_upstream or (link.shared and link.shared.name)
    names = {link.upstream: name_now} if name_now else {}
    return srsly.msgpack_dumps({"format": FORMAT, "state": link.state_id, "names": names})


@deserialize_attr.register(Link)
def _load(link: Link, data: bytes, name: str, model: Model) -> Link:
    saved = srsly.msgpack_loads(data)
    check_format(saved["format"], FORMAT, "A saved listener")
    if saved["format"] == 1:
        # Format 1 has one id for all of an encoder's states, and never updated it in wrappers.
        saved["state"] = None if link.is_wrapped else saved["lineage"]
    link.state_id, link.saved_upstream = saved["state"], saved["names"].get(link.upstream)
    link.has_never_learned, link.turns = False, Turns()
    if link.shared:  # The loaded head has had no part in a step that is under way.
        link.shared.history.followers.discard(link)
    if link.copy and link.copy.history.state_id != link.state_id:
        link.copy = None
    return link
