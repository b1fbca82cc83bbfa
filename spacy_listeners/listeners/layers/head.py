"""Watching over the steps of the head that a listener stands in."""

from typing import Any
from weakref import ref

from spacy.language import Language
from thinc.api import Shim

from ...compat.gradients import drop_gradients
from ...engine.finite import Skips, checked_rate, is_finite, is_zero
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

    def gradients(self) -> list[Any]:
        """Those of the head's own parameters."""
        return [node.get_grad(name) for node in nodes_of(self.head) for name in node.grad_names]

    def finish_update(self, optimizer: Any) -> None:
        """Thinc steps the head's own parameters next. Only a finite gradient may move them."""
        checked_rate(optimizer)
        gradients = self.gradients()
        skipped = not is_finite(*gradients)
        if skipped or is_zero(*gradients):
            for node in nodes_of(self.head):
                drop_gradients(node)
        else:  # The gradient may have come from another process.
            for listener in listeners_of(self.head):
                if engine := listener.teacher:
                    listener.link.learn_from(engine)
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
