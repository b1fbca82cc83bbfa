"""One training batch of a shared encoder."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from spacy.tokens import Doc
from thinc.types import Floats3d

from ..errors import ListenersError
from .output import Backprop, Output, View, tokens_key
from .plan import Gradients
from .snapshot import Views


@dataclass
class _Forward:
    """A forward pass, and the gradients that have been reported for it."""

    views: Views
    backprop: Callable[[Gradients], None]
    gradients: dict[tuple[View, int], Floats3d] = field(default_factory=dict)


class OpenBatch:
    """Adds up the gradients of all listeners, so that the backward pass runs once.

    A document is encoded when a listener first asks for it, and is identified by its tokens. So a
    head that copies or retokenizes documents still trains the encoder.

    learners: The listeners that are expected to report a gradient.
    encode: Runs the forward pass for a view, and for those of the other listeners.
    add_loss: Takes the sum of squares of each gradient, which the training log shows.
    on_complete: Called when all learners have reported. A head that is frozen or has no
        annotation never reports, so the engine cannot count on it.
    """

    def __init__(
        self,
        docs: Sequence[Doc],
        learners: Iterable[Hashable],
        encode: Callable[[Sequence[Doc], View], tuple[Views, Callable[[Gradients], None]]],
        add_loss: Callable[[float], None],
        on_complete: Callable[[], object],
    ) -> None:
        self.optimizer: Any = None
        """If set, the engine steps the weights with it when the batch closes."""
        self.readers: set[Hashable] = set()
        self._docs = WeakSet(docs)
        self._silent = set(learners)
        self._encode, self._add_loss, self._on_complete = encode, add_loss, on_complete
        self._n_owed = 0
        self._is_closed = False
        self._forwards: list[_Forward] = []
        self._places: dict[tuple[bytes, View], tuple[int, int]] = {}

    def holds(self, docs: Sequence[Doc]) -> bool:
        return all(doc in self._docs for doc in docs)

    def is_current(self, reader: Hashable, docs: Sequence[Doc]) -> bool:
        """Whether a head that trains on these documents is still in this batch's step."""
        return self.holds(docs) or (len(self._docs) > 0 and reader not in self.readers)

    def peek(self, docs: Sequence[Doc], view: View) -> list[Output]:
        """The documents' output, for a reader that will send no gradient."""
        return [self._forwards[f].views[view][i] for f, i in self._find(docs, view)]

    def read(
        self, reader: Hashable, docs: Sequence[Doc], view: View
    ) -> tuple[list[Output], Backprop]:
        """The documents' output, and the callback through which the reader reports its gradient."""
        places = self._find(docs, view)
        self.readers.add(reader)
        self._n_owed += 1

        def report(gradients: list[Floats3d]) -> None:
            if self._is_closed:
                raise ListenersError(
                    "A gradient arrived after its batch had ended. Call a head's backprop before "
                    "the encoder's next `update` or `finish_update`."
                )
            for (f, i), gradient in zip(places, gradients, strict=True) if gradients else ():
                totals = self._forwards[f].gradients
                totals[view, i] = totals[view, i] + gradient if (view, i) in totals else gradient
            loss = float(sum((each * each).sum() for each in gradients))  # type: ignore[call-overload]
            self._add_loss(loss if math.isfinite(loss) else 0.0)  # NaN cannot be saved in a meta.
            self._silent.discard(reader)
            self._n_owed -= 1
            if not self._silent and not self._n_owed:
                self._on_complete()

        return [self._forwards[f].views[view][i] for f, i in places], report

    def close(self) -> None:
        """Run the backward pass on the gradients that have been reported."""
        self._is_closed = True
        forwards, self._forwards = self._forwards, []
        while forwards:
            each = forwards.pop()
            each.backprop(each.gradients)

    def _find(self, docs: Sequence[Doc], view: View) -> list[tuple[int, int]]:
        """Each document's forward pass and position, as indices. New documents are encoded."""
        keys = [tokens_key(doc) for doc in docs]
        missing = {
            k: doc for k, doc in zip(keys, docs, strict=True) if (k, view) not in self._places
        }
        if missing:
            forward = _Forward(*self._encode(list(missing.values()), view))
            self._forwards.append(forward)
            for i, key in enumerate(missing):
                for each in forward.views:
                    self._places.setdefault((key, each), (len(self._forwards) - 1, i))
        return [self._places[key, view] for key in keys]
