"""All the state of a listener, which lives in its `attrs["link"]`.

It has three parts with three lifetimes: the config says one, the head's file holds one, and the
pipeline wires up the third.
"""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import srsly
from spacy.tokens import Doc
from thinc.api import Model, deserialize_attr, serialize_attr

from ...engine.engine import Engine
from ...engine.history import UNTRAINED
from ...engine.output import Backprop, Output, View
from ...errors import ListenersError, ListenersWarning
from ...files import check_format

FORMAT = 2
NO_ENCODER = (
    'has no encoder to listen to. Put a component with factory = "shared_encoder" before it, and '
    "don't exclude that. To use a head alone, call `replace_listeners` while it has its encoder."
)
BRING_ITS_OWN = 'source it with `replace_listeners = ["model.tok2vec"]`'


class Source(Protocol):
    """What a listener sees of a shared encoder."""

    name: str
    model: Model
    engine: Engine

    def admit(self, docs: Sequence[Doc]) -> None: ...

    def read(
        self, link: "Link", docs: Sequence[Doc], is_train: bool
    ) -> tuple[list[Output], Backprop]: ...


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
    """The name that the encoder called `upstream` had when the head was saved."""


@dataclass
class Wiring:
    """What the listener has learned from its pipeline. spaCy wires it anew after loading."""

    source: Source | None = None
    head: str | None = None
    """The name of the component that holds the listener."""
    problem: str | None = None
    """Why it has no encoder, if the pipeline has some."""
    warned: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Link:
    """A listener's tie to its encoder. The engine knows its readers by these objects."""

    stated: Stated
    saved: Saved = field(default_factory=Saved)
    wiring: Wiring = field(default_factory=Wiring)

    def attach(self, source: Source | None) -> None:
        """Read from this shared encoder from now on, or from none.

        An earlier encoder keeps the link as a reader: `add_pipe(source=...)` leaves one head in
        two pipelines, and each should go on serving it.
        """
        if self.wiring.source is not None and source is None:
            self.wiring.source.engine.readers.pop(self, None)
        self.wiring.source = source
        if source is not None:
            source.engine.readers[self] = self.stated.view

    def resolve(self) -> Source:
        """The one shared encoder that the listener reads, or an error that says why it has none."""
        if self.wiring.source is not None:
            return self.wiring.source
        listener = f"The listener in {self.wiring.head!r}" if self.wiring.head else "A listener"
        raise ListenersError(f"{listener} {self.wiring.problem or NO_ENCODER}")

    def mismatch(self, engine: Engine) -> str | None:
        """A message, if the head was trained with another state of the encoder than this one."""
        if self.saved.state in (None, engine.history.state):
            return None
        if not engine.has_weights and (self.saved.state or "").startswith(UNTRAINED):
            return None  # Its checkpoint may well give that state.
        source = None if self.stated.wrapped else self.wiring.source
        return (
            f"The component {self.wiring.head!r} was trained on another encoder than "
            f"{repr(source.name) if source else 'its own copy'}, or that one has been trained on "
            "without it, so its predictions may be wrong. Train it again, or from a saved pipeline "
            f"in which it still works, {BRING_ITS_OWN}. To protect a head from training, call "
            "`replace_listeners` beforehand."
        )

    def check_state(self, engine: Engine, is_train: bool) -> None:
        """Warn once about a mismatch. Training the head is the cure, so it clears the record."""
        # Heads that train in turns are each a few steps behind, which is no cause for alarm.
        if (message := self.mismatch(engine)) and not (
            is_train and self.saved.state in engine.history.recent
        ):
            self.warn_once(message)
        if is_train:
            engine.check_trainable()
            engine.history.enrol(self.saved)
            self.wiring.warned.discard(message or "")

    def warn_once(self, message: str) -> None:
        if message not in self.wiring.warned:
            warnings.warn(message, ListenersWarning, stacklevel=2)
            self.wiring.warned.add(message)

    def __deepcopy__(self, memo: dict) -> "Link":
        """A copied head keeps listening to the same encoder, unless that is being copied too."""
        source = self.wiring.source
        wiring = copy.deepcopy(replace(self.wiring, source=None))
        copied = Link(self.stated, replace(self.saved), replace(wiring, source=source))
        if id(source) in memo:
            copied.attach(memo[id(source)])
        return copied

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        self.attach(self.wiring.source)


def link_of(listener: Model) -> Link:
    return listener.attrs["link"]


@serialize_attr.register(Link)
def _save(_: Link, link: Link, name: str, model: Model) -> bytes:
    # `rename_pipe` and sourcing can rename an encoder, and neither edits its listeners' configs.
    source, upstream = link.wiring.source, link.stated.upstream
    name_now = link.saved.renamed or (source and source.name)
    names = {upstream: name_now} if name_now else {}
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
    return link
