"""What an engine keeps about its training: the id of its weights, and its keys in the optimizer.

A *state id* names an encoder's weights, so that a head can tell whether they are those that it
learned with. Only an optimizer's step makes a new id. Changing the precision, averaging, merging
adapters and copying all keep the id, because heads still work after those.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakSet

from ..encoder.weights.weight import Weight

_optimizer_ids = count()


class Dependent:
    """A reader that needs the weights which it learned with, and so is told before they change."""

    state_id: str | None

    def before_step(self, *, is_first: bool) -> None:
        """is_first: This optimizer has not stepped the encoder before."""

    def before_loading(self) -> None: ...


class History:
    """An encoder's current state id, and the readers that get the id of its next step too."""

    def __init__(self, state_id: str | None = None) -> None:
        self.state_id = state_id
        self.followers: WeakSet[Dependent] = WeakSet()

    def enrol(self, reader: Dependent) -> None:
        reader.state_id = self.state_id
        self.followers.add(reader)

    def advance(self, *evidence: object) -> None:
        """Make the id after a step. Equal runs, and all ranks of one run, give equal `evidence`."""
        self.state_id = _digest(self.state_id, *evidence)
        while self.followers:
            self.followers.pop().state_id = self.state_id


def first_state_id(weights: Mapping[str, Weight], tokenizer_digest: str) -> str:
    """An id that is equal for all loads of one checkpoint."""
    digests = sorted(f"{name} {weight.digest}" for name, weight in weights.items())
    return "untrained-" + _digest(*digests, tokenizer_digest)


def _digest(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]


@dataclass(eq=False)
class _BorrowedId:
    """The id under which an optimizer has the averages that an encoder had when it was copied."""

    id: int


class OptimizerKeys:
    """The id under which a Thinc optimizer keeps an engine's moments and averaged weights.

    A new copy of an encoder has no averages, but its head has. So until its first step, the copy
    borrows the averages that the original encoder had at the time of copying.
    """

    def __init__(self) -> None:
        self.id = next(_optimizer_ids)
        self._borrowed: _BorrowedId | None = None
        self._lent: WeakSet[_BorrowedId] = WeakSet()

    def borrow_from(self, original: "OptimizerKeys") -> None:
        """If the original is a copy that still borrows, the two use the same averages."""
        self._borrowed = original._borrowed or _BorrowedId(original.id)
        if not original._borrowed:
            original._lent.add(self._borrowed)

    def renew(self, *, keep_borrowed: bool) -> None:
        """Start without moments and averages, as new adapters must."""
        self.id = next(_optimizer_ids)
        self._borrowed = self._borrowed if keep_borrowed else None

    def average(self, averages: Mapping[tuple[int, str], Any], name: str) -> Any:
        """The array of this weight's average, or `None`."""
        return averages.get(((self._borrowed or self).id, name))

    def before_step(self, optimizer: Any, names: Iterable[str]) -> None:
        """A step changes the averages, so first save them under a new id for the copies."""
        self._borrowed = None
        if lent := list(self._lent):
            self._lent.clear()
            averages, new_id = getattr(optimizer, "averages", None) or {}, next(_optimizer_ids)
            for name in names:
                if (lent[0].id, name) in averages:
                    averages[new_id, name] = averages[lent[0].id, name].copy()
            for each in lent:
                each.id = new_id
