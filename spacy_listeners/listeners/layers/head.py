"""Watching over the head that a listener stands in: its steps, and its saved parameters."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import srsly
from thinc.api import Model, Shim, to_numpy

from ...compat import stack
from ...engine.engine import Engine
from ...engine.finite import check_head, is_finite
from ...errors import ListenersError
from .link import Link
from .transformer import get_engine, nodes_of


class HeadShim(Shim):
    """Each listener has one, because Thinc tells only shims that a model is stepped or saved.

    It has no state. The head's model, which Thinc doesn't pass, comes from the call stack.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def finish_update(self, optimizer: Any) -> None:
        """Thinc steps the head's own parameters next, so a bad gradient can still be dropped."""
        head = stack.model_being_stepped()
        for link, engine in links_in(head):
            engine.keep_up(link.saved)
        gradients = [node.get_grad(name) for node in head.walk() for name in node.grad_names]
        skipped = not is_finite(*gradients)
        if skipped:
            for gradient in gradients:
                gradient.fill(0)
        wiring = next(node for node in head.walk() if self in node.shims).attrs["link"].wiring
        wiring.skips.note(skipped=skipped, whose=f"the component {wiring.head!r}")

    def to_device(self, device_type: str, device_id: int) -> None:
        pass

    def to_bytes(self) -> bytes:
        """The checksum of the head's own layers."""
        message = stack.message_being_saved()
        check_head(_arrays(message))
        return _checksum(message)

    def from_bytes(self, data: bytes) -> "HeadShim":
        # `Model.from_dict` alone isn't checked, since whoever has the dict may edit it on purpose.
        message = stack.message_being_loaded()
        if message is not None and _checksum(message) != data:
            raise ListenersError(
                "A head's saved parameters don't match their checksum. Restore it from a good copy."
            )
        return self


def links_in(head: Any) -> Iterator[tuple[Link, Engine]]:
    """Each listener's link that has an encoder, shared or its wrapper's, with that encoder.

    head: A pipeline component, or its model.
    """
    for node in head.walk() if isinstance(head, Model) else nodes_of(head):
        link = node.attrs.get("link")
        if node.name == "wrapped_encoder":
            yield node.layers[1].attrs["link"], get_engine(node.layers[0])
        elif isinstance(link, Link) and link.wiring.source and not link.stated.wrapped:
            yield link, link.wiring.source.engine


def _arrays(message: Mapping[str, list]) -> list:
    return [array for node in message["params"] for array in node.values() if array is not None]


def _checksum(message: Mapping[str, list]) -> bytes:
    """`message` is what `Model.to_dict` gives. Its shims have checksums of their own."""
    shapes = [{k: v if v is None else v.shape for k, v in p.items()} for p in message["params"]]
    total = hashlib.sha256(srsly.msgpack_dumps([message["nodes"], message["attrs"], shapes]))
    for array in _arrays(message):
        total.update(numpy.ascontiguousarray(to_numpy(array), "<f4").data)
    return total.digest()
