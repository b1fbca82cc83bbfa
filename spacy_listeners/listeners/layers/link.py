"""All the state of a listener, which lives in its `attrs["link"]`.

It has three parts with three lifetimes: the config says one, the head's file holds one, and the
pipeline wires up the third.

A head stays with the weights that it learned with. Before its shared encoder changes without it,
the link *holds* a copy, and the head predicts from that until it learns again.
"""

import copy
import logging
import warnings
from dataclasses import dataclass, field, replace

import srsly
from spacy.util import logger
from thinc.api import Model, deserialize_attr, serialize_attr

from ...engine.engine import Engine
from ...engine.history import Dependent
from ...engine.output import View
from ...errors import ListenersError, ListenersWarning
from ...files import check_format
from .source import Source
from .turns import UNANNOTATED, Turns

FORMAT = 3
NO_ENCODER = (
    'has no encoder to listen to. Put a component with factory = "shared_encoder" before it, and '
    "don't exclude that. To use a head alone, call `replace_listeners` while it has its encoder."
)
ELSEWHERE = "no encoder before it in the pipeline has them"


@dataclass(frozen=True)
class Stated:
    """What the listener's config block says. It is never saved, so the config always wins."""

    upstream: str
    view: View
    grad_factor: float
    wrapped: bool = False
    """A wrapper feeds this listener, and no shared encoder may link to it."""


@dataclass(eq=False)
class Saved:
    """What the listener keeps in its head's file."""

    state: str | None = None
    """The state id of the encoder that this head was last trained with."""
    renamed: str | None = None
    """The name that its encoder had when the head was saved, until the two are linked again."""


@dataclass
class Wiring:
    """What the listener has learned from its pipeline. It is wired anew after loading."""

    source: Source | None = None
    """The shared encoder that the head learns with."""
    held: Source | None = None
    """The copy that it predicts from, if the source has other weights than it learned with."""
    why_held: str = ELSEWHERE
    head: str | None = None
    """The name of the component that holds the listener."""
    problem: str | None = None
    """Why it has no encoder, if the pipeline has some."""
    is_new: bool = False
    """It was initialized, and has not learned since."""
    turns: Turns = field(default_factory=Turns)
    said: set[str] = field(default_factory=set)
    """The messages that are not to be repeated."""


@dataclass(eq=False)
class Link(Dependent):
    """A listener's tie to its encoder. The engine knows its readers by these objects."""

    stated: Stated
    saved: Saved = field(default_factory=Saved)
    wiring: Wiring = field(default_factory=Wiring)

    def attach(self, source: Source | None) -> None:
        """Learn with this shared encoder from now on, or with none."""
        if self.wiring.source not in (None, source):
            self.wiring.source.engine.readers.pop(self, None)
        self.wiring.source = source
        if source is not None:
            source.engine.readers[self] = self.stated.view

    def resolve(self, *, is_train: bool = False) -> Source:
        """The encoder that the listener reads, or an error that says why it has none."""
        held, source = self.wiring.held, self.wiring.source
        if found := (source or held) if is_train else (held or source):
            return found
        listener = f"The listener in {self.wiring.head!r}" if self.wiring.head else "A listener"
        raise ListenersError(f"{listener} {self.wiring.problem or NO_ENCODER}")

    # Staying with the weights

    @property
    def learned_with(self) -> Source | None:
        """What has the weights that the head learned with, if anything has."""
        held, source, state = self.wiring.held, self.wiring.source, self.saved.state
        return held or (
            source if source and state and state == source.engine.history.state else None
        )

    def hold(self, why: str) -> None:
        if not self.wiring.held and (source := self.learned_with):
            self.wiring.held, self.wiring.why_held = source.copy(self.stated.view), why

    def join(self, engine: Engine) -> None:
        """Go with the engine's weights from now on, and drop any copy."""
        self.saved.state = engine.history.state
        self.wiring.held, self.wiring.why_held = None, ELSEWHERE
        self.wiring.said.clear()

    def learn_from(self, engine: Engine) -> None:
        """The head has a gradient for this engine's output, so it goes with the next step too."""
        if not self.wiring.held or engine is not self.wiring.held.engine:
            self.join(engine)
            engine.history.enrol(self.saved)
            self.wiring.turns.come_back()
            self.wiring.is_new = False

    def before_step(self, *, is_first: bool) -> None:
        source, turns = self.resolve(is_train=True), self.wiring.turns
        if is_first:
            turns.forget()
        if self.saved not in source.engine.history.followers:
            if turns.miss() and self.learned_with is source:
                source.engine.history.enrol(self.saved)
            else:
                self.hold(turns.reason)

    def before_loading(self) -> None:
        self.hold("other weights were loaded into that encoder")

    # Messages

    def announce_copy(self) -> None:
        """Log the copy at its first use. One that a head drops again unused is worth no line."""
        wiring, source = self.wiring, self.resolve()
        if wiring.why_held not in wiring.said:
            wiring.said.add(wiring.why_held)
            size = sum(each.nbytes for each in source.engine.snapshot.encoder.weights.values())
            # A new head is likely still waiting for its first turn.
            is_waiting = wiring.is_new and wiring.why_held == UNANNOTATED
            logger.log(
                logging.INFO if is_waiting else logging.WARNING,
                f"{wiring.head!r} keeps a copy of the weights of {source.name!r} that it learned "
                f"with, because {wiring.why_held}. That costs up to {size / 1e6:,.1f} MB and a "
                "pass of its own.",
            )

    def mismatch(self, engine: Engine) -> str | None:
        """A message, if the weights that the head learned with are nowhere to be had."""
        if self.wiring.held or self.saved.state in (None, engine.history.state):
            return None
        return (
            f"The component {self.wiring.head!r} was trained on another encoder than the one that "
            "it was saved with, so its predictions may be wrong. Train it again, or source it from "
            "a saved pipeline in which it still works."
        )

    def check_state(self, engine: Engine, is_train: bool) -> None:
        if is_train:
            engine.check_trainable()
        elif (message := self.mismatch(engine)) and message not in self.wiring.said:
            warnings.warn(message, ListenersWarning, stacklevel=2)
            self.wiring.said.add(message)

    def __deepcopy__(self, memo: dict) -> "Link":
        """A copied head keeps listening to the same encoder, unless that is being copied too."""
        source, held = self.wiring.source, self.wiring.held
        wiring = copy.deepcopy(replace(self.wiring, source=None, held=None))
        copied = Link(self.stated, replace(self.saved), replace(wiring, held=held))
        if id(source) in memo:
            copied.attach(memo[id(source)])
        else:
            copied.wiring.source = source
        return copied

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        self.attach(self.wiring.source)


def link_of(listener: Model) -> Link:
    return listener.attrs["link"]


@serialize_attr.register(Link)
def _save(_: Link, link: Link, name: str, model: Model) -> bytes:
    # `rename_pipe` and sourcing can rename an encoder, and neither edits its listeners' configs.
    source = link.wiring.source
    name_now = link.saved.renamed or (source and source.name)
    names = {link.stated.upstream: name_now} if name_now else {}
    if source:
        source.engine.contents()  # A step that the encoder still owes gives the head a new state.
    return srsly.msgpack_dumps({"format": FORMAT, "state": link.saved.state, "names": names})


@deserialize_attr.register(Link)
def _load(link: Link, data: bytes, name: str, model: Model) -> Link:
    saved = srsly.msgpack_loads(data)
    check_format(saved["format"], FORMAT, "A saved listener")
    if saved["format"] == 1:
        # Format 1 has one id for all of an encoder's states, and never updated it in wrappers.
        saved["state"] = None if link.stated.wrapped else saved["lineage"]
    link.saved = Saved(saved["state"], saved["names"].get(link.stated.upstream))
    held = link.wiring.held
    if held and held.engine.history.state != link.saved.state:
        held = None
    link.wiring = replace(link.wiring, held=held, is_new=False, turns=Turns())
    return link
