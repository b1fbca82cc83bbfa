"""Finding the listeners in a component."""

from dataclasses import dataclass
from typing import Any

from thinc.api import Model

from ...engine.engine import Engine
from .link import Link, link_of
from .transformer import get_engine, nodes_of

WRAPPER = "wrapped_encoder"
"""The name of the layer that joins an encoder and a listener."""


@dataclass(frozen=True)
class Listener:
    """One place at which a head reads an encoder."""

    layer: Model
    """The listener itself."""
    outer: Model
    """What stands in the head's model: the listener's wrapper if it has one, or else `layer`."""

    @property
    def link(self) -> Link:
        return link_of(self.layer)

    @property
    def owns_engine(self) -> bool:
        """Whether the head has its own encoder here, as after replacement."""
        return self.outer is not self.layer

    @property
    def engine(self) -> Engine | None:
        """The encoder that the head predicts from. `None` if the listener is not linked."""
        if self.owns_engine:
            return get_engine(self.outer.layers[0])
        return self.link.copy or self.link.shared


def listeners_of(head: Any) -> list[Listener]:
    """Each listener in a pipeline component or in a model, in the order of `Model.walk`."""
    found: dict[Model, Listener] = {}
    for node in nodes_of(head):
        layer = node.layers[1] if node.name == WRAPPER else node
        if isinstance(layer.attrs.get("link"), Link):
            found.setdefault(layer, Listener(layer, node))
    return list(found.values())


def listening(head: Any) -> list[Listener]:
    """The listeners in a component or model that have no encoder of their own."""
    return [each for each in listeners_of(head) if not each.owns_engine]
