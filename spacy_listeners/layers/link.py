"""A listener's settings, and its tie to a shared encoder."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import srsly
from spacy.tokens import Doc
from thinc.api import Model, deserialize_attr, serialize_attr

from ..encoder.weights.storage import check_format
from ..engine.output import Backprop, Output, View
from ..errors import ListenersError
from .shim import EncoderShim

FORMAT = 1


class Source(Protocol):
    """What a listener sees of a shared encoder."""

    name: str
    model: Model
    shim: EncoderShim

    def admit(self, docs: Sequence[Doc]) -> None: ...

    def read(
        self, link: "Link", docs: Sequence[Doc], is_train: bool
    ) -> tuple[list[Output], Backprop]: ...


@dataclass(eq=False)
class Link:
    """Only `lineage` and `renamed` are saved. The rest comes from the config and the pipeline."""

    upstream: str
    view: View
    grad_factor: float
    wrapped: bool = False
    """A wrapper feeds this listener, and no shared encoder may link to it."""
    lineage: str | None = None
    """That of the encoder which the head was trained on."""
    renamed: str | None = None
    """What the encoder that `upstream` names was called when the head was saved."""
    source: Source | None = None
    head: str | None = None
    known: set[str] = field(default_factory=set)
    """The shared encoders that were seen in the head's pipeline."""
    rivals: list[str] = field(default_factory=list)
    """The shared encoders that `upstream` matches, if there are several."""
    warned: set[str] = field(default_factory=set)

    def attach(self, source: Source | None) -> None:
        if self.source is not None:
            self.source.shim.readers.pop(self, None)
        self.source = source
        if source is not None:
            source.shim.readers[self] = self.view

    def resolve(self) -> Source:
        listener = f"The listener in {self.head!r}" if self.head else "A listener"
        if self.rivals:
            raise ListenersError(
                f'{listener} has upstream = "*", which matches several encoders: '
                f"{', '.join(map(repr, self.rivals))}. Set `upstream` to one of them. A sourced "
                'component can instead keep its own with `replace_listeners = ["model.tok2vec"]`.'
            )
        if self.source is not None:
            return self.source
        if self.known:
            raise ListenersError(
                f"{listener} has upstream = {self.upstream!r}, and no such encoder comes before "
                f"it. The pipeline's encoders are: {', '.join(map(repr, sorted(self.known)))}. "
                "Put the one that you mean before the component, and check the spelling."
            )
        raise ListenersError(
            f"{listener} (upstream = {self.upstream!r}) has no encoder to listen to. Put a "
            'component with factory = "shared_encoder" before it, and don\'t exclude or remove '
            "that. To use a head alone, call `replace_listeners` while it still has its encoder."
        )

    def __deepcopy__(self, memo: dict) -> "Link":
        """A copied head keeps listening to the same encoder, unless that is being copied too."""
        copied = Link.__new__(Link)
        vars(copied).update(copy.deepcopy({**vars(self), "source": None}), source=self.source)
        if id(self.source) in memo:
            copied.attach(memo[id(self.source)])
        return copied

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        self.attach(self.source)


@serialize_attr.register(Link)
def _save(_: Link, link: Link, name: str, model: Model) -> bytes:
    # `rename_pipe` and sourcing can rename an encoder, and neither edits its listeners' configs.
    names = {link.upstream: link.source.name} if link.source and link.upstream != "*" else {}
    return srsly.msgpack_dumps({"format": FORMAT, "lineage": link.lineage, "names": names})


@deserialize_attr.register(Link)
def _load(link: Link, data: bytes, name: str, model: Model) -> Link:
    saved = srsly.msgpack_loads(data)
    check_format(saved["format"], FORMAT, "A saved listener")
    link.lineage = saved["lineage"]
    link.renamed = saved["names"].get(link.upstream)
    return link
