"""All the state of a listener, which lives in its `attrs["link"]`.

It has three parts with three lifetimes: the config says one, the head's file holds one, and the
pipeline wires up the third.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import srsly
from spacy.tokens import Doc
from thinc.api import Model, deserialize_attr, serialize_attr

from ..encoder.weights.storage import check_format
from ..engine.engine import Engine
from ..engine.output import Backprop, Output, View
from ..errors import ListenersError

FORMAT = 1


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


@dataclass
class Saved:
    """What the listener keeps in its head's file."""

    lineage: str | None = None
    """The lineage of the encoder that the head was trained on."""
    renamed: str | None = None
    """The name that the encoder called `upstream` had when the head was saved."""


@dataclass
class Wiring:
    """What the listener has learned from its pipeline. spaCy wires it anew after loading."""

    source: Source | None = None
    head: str | None = None
    """The name of the component that holds the listener."""
    known: set[str] = field(default_factory=set)
    """The shared encoders that were seen in the head's pipeline."""
    rivals: list[str] = field(default_factory=list)
    """The shared encoders that `upstream` matches, if there are several."""
    warned: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Link:
    """A listener's tie to its encoder. The engine knows its readers by these objects."""

    stated: Stated
    saved: Saved = field(default_factory=Saved)
    wiring: Wiring = field(default_factory=Wiring)

    def attach(self, source: Source | None) -> None:
        """Read from this shared encoder from now on, or from none."""
        if self.wiring.source is not None:
            self.wiring.source.engine.readers.pop(self, None)
        self.wiring.source = source
        if source is not None:
            source.engine.readers[self] = self.stated.view

    def resolve(self) -> Source:
        """The one shared encoder that the listener reads, or an error that says why it has none."""
        wiring, upstream = self.wiring, self.stated.upstream
        listener = f"The listener in {wiring.head!r}" if wiring.head else "A listener"
        if wiring.rivals:
            raise ListenersError(
                f'{listener} has upstream = "*", which matches several encoders: '
                f"{', '.join(map(repr, wiring.rivals))}. Set `upstream` to one of them. A sourced "
                'component can instead keep its own with `replace_listeners = ["model.tok2vec"]`.'
            )
        if wiring.source is not None:
            return wiring.source
        if wiring.known:
            raise ListenersError(
                f"{listener} has upstream = {upstream!r}, and no such encoder comes before "
                f"it. The pipeline's encoders are: {', '.join(map(repr, sorted(wiring.known)))}. "
                "Put the one that you mean before the component, and check the spelling."
            )
        raise ListenersError(
            f"{listener} (upstream = {upstream!r}) has no encoder to listen to. Put a "
            'component with factory = "shared_encoder" before it, and don\'t exclude or remove '
            "that. To use a head alone, call `replace_listeners` while it still has its encoder."
        )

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


@serialize_attr.register(Link)
def _save(_: Link, link: Link, name: str, model: Model) -> bytes:
    # `rename_pipe` and sourcing can rename an encoder, and neither edits its listeners' configs.
    source, upstream = link.wiring.source, link.stated.upstream
    names = {upstream: source.name} if source and upstream != "*" else {}
    return srsly.msgpack_dumps({"format": FORMAT, "lineage": link.saved.lineage, "names": names})


@deserialize_attr.register(Link)
def _load(link: Link, data: bytes, name: str, model: Model) -> Link:
    saved = srsly.msgpack_loads(data)
    check_format(saved["format"], FORMAT, "A saved listener")
    link.saved = Saved(saved["lineage"], saved["names"].get(link.stated.upstream))
    return link
