"""One training batch of a shared encoder."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from spacy.tokens import Doc
from thinc.api import Ops
from thinc.types import Floats3d

from ..errors import ListenersError
from ..layers.shim import EncoderShim
from .encoding import Gradients, encode
from .output import Backprop, Output, View, tokens_key


@dataclass
class _Pass:
    """A forward pass, and the gradients that have been reported for it."""

    views: dict[View, list[Output]]
    backprop: Callable[[Gradients], None]
    gradients: dict[tuple[View, int], Floats3d] = field(default_factory=dict)


class OpenBatch:
    """Adds up the gradients of all listeners, and runs the backward pass once.

    That is when the last of `learners` has reported. A head that is frozen or has no annotation
    never reports, so whatever needs the weights next closes the batch too.

    Documents are encoded when first asked for, and known by their tokens. So a head that copies
    or retokenizes them still trains the encoder.
    """

    def __init__(
        self,
        shim: EncoderShim,
        ops: Ops,
        docs: Sequence[Doc],
        learners: Sequence[Hashable],
        add_loss: Callable[[float], None],
    ) -> None:
        self.optimizer: Any = None
        """If set, closing the batch steps the weights with it."""
        self.readers: set[Hashable] = set()
        self._shim = shim
        self._ops = ops
        self._docs = WeakSet(docs)
        self._silent = set(learners)
        self._add_loss = add_loss
        self._n_owed = 0
        self._passes: list[_Pass] = []
        self._places: dict[tuple[bytes, View], tuple[int, int]] = {}

    def holds(self, docs: Sequence[Doc]) -> bool:
        return all(doc in self._docs for doc in docs)

    def is_current(self, reader: Hashable, docs: Sequence[Doc]) -> bool:
        """Whether a head that trains on these documents is still in this batch's step."""
        return self.holds(docs) or (len(self._docs) > 0 and reader not in self.readers)

    def peek(self, docs: Sequence[Doc], view: View) -> list[Output]:
        return [self._passes[p].views[view][i] for p, i in self._find(docs, view)]

    def read(
        self, reader: Hashable, docs: Sequence[Doc], view: View
    ) -> tuple[list[Output], Backprop]:
        places = self._find(docs, view)
        self.readers.add(reader)
        self._n_owed += 1

        def report(gradients: list[Floats3d]) -> None:
            if self._shim.batch is not self:
                raise ListenersError(
                    "A gradient arrived after its batch had ended. Call a head's backprop before "
                    "the encoder's next `update` or `finish_update`."
                )
            for (p, i), gradient in zip(places, gradients, strict=True):
                totals = self._passes[p].gradients
                totals[view, i] = totals[view, i] + gradient if (view, i) in totals else gradient
                self._add_loss(float(self._ops.xp.square(gradient).sum()))
            self._silent.discard(reader)
            self._n_owed -= 1
            if not self._silent and not self._n_owed:
                self.close()

        return [self._passes[p].views[view][i] for p, i in places], report

    def _find(self, docs: Sequence[Doc], view: View) -> list[tuple[int, int]]:
        keys = [tokens_key(doc) for doc in docs]
        missing = {
            k: doc for k, doc in zip(keys, docs, strict=True) if (k, view) not in self._places
        }
        if missing:
            views = {view, *self._shim.readers.values()}
            encoded = encode(self._shim, self._ops, list(missing.values()), views, train=True)
            self._passes.append(_Pass(*encoded))
            for i, key in enumerate(missing):
                for each in views:
                    self._places.setdefault((key, each), (len(self._passes) - 1, i))
        return [self._places[key, view] for key in keys]

    def close(self) -> None:
        self._shim.batch = None  # First, so that an interrupted batch is never used again.
        passes, self._passes = self._passes, []
        while passes:
            each = passes.pop()
            each.backprop(each.gradients)
        if self.optimizer is not None:
            self._shim.finish_update(self.optimizer)
