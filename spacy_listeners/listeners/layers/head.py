"""Watching over the steps of the head that a listener stands in."""

from typing import Any
from weakref import ref

from spacy.language import Language
from thinc.api import Shim

from ...engine.finite import Skips, is_finite
from .find import listeners_of
from .transformer import nodes_of


class HeadShim(Shim):
    """Each listener has one, because Thinc tells only shims that a model is about to be stepped."""

    def __init__(self) -> None:
        super().__init__(None)
        self._pipeline: Any = lambda: None
        self._name = ""
        self._skips = Skips()

    def place(self, nlp: Language, name: str) -> None:
        """Say which component this is in. A strong reference to that would make a cycle."""
        self._pipeline, self._name = ref(nlp), name

    @property
    def head(self) -> Any:
        nlp = self._pipeline()
        return nlp and dict(nlp.components).get(self._name)

    def finish_update(self, optimizer: Any) -> None:
        """Thinc steps the head's own parameters next, so a bad gradient can still be dropped."""
        for each in listeners_of(self.head):
            if each.engine:
                each.engine.keep_up(each.link.saved)
        nodes = nodes_of(self.head)
        gradients = [node.get_grad(name) for node in nodes for name in node.grad_names]
        if skipped := not is_finite(*gradients):
            for gradient in gradients:
                gradient.fill(0)
        self._skips.note(skipped=skipped, whose=f"the component {self._name!r}")

    def to_device(self, device_type: str, device_id: int) -> None:
        pass

    def to_bytes(self) -> bytes:
        return b""

    def from_bytes(self, data: bytes) -> "HeadShim":
        return self

    def __reduce__(self) -> tuple:
        """A copy is in no pipeline yet."""
        return HeadShim, ()
