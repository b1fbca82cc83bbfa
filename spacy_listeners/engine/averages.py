"""Where an encoder's moments and averages lie in a Thinc optimizer, which keys them by an id."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakSet

_ids = count()


@dataclass(eq=False)
class _Loan:
    """The id under which a copy finds the averages that its original had when it was made."""

    id: int


class OptimizerKeys:
    """A replaced head was averaged with the shared encoder, so its copy borrows those averages.

    The loan ends with the copy's own first step.
    """

    def __init__(self) -> None:
        self.id = next(_ids)
        self._borrowed: list[_Loan] = []
        self._lent: WeakSet[_Loan] = WeakSet()

    def borrow_from(self, original: "OptimizerKeys") -> None:
        self._borrowed = [_Loan(original.id)]
        original._lent.add(self._borrowed[0])

    def renew(self, *, keep_loan: bool) -> None:
        """Start without moments and averages, as new adapters must."""
        self.id = next(_ids)
        self._borrowed = self._borrowed if keep_loan else []

    def average(self, averages: Mapping[tuple[int, str], Any], name: str) -> Any:
        """The array of this weight's average, or `None`."""
        return averages.get((self._borrowed[0].id if self._borrowed else self.id, name))

    def before_step(self, optimizer: Any, names: Iterable[str]) -> None:
        """Set the lent averages aside, since the step will write to them."""
        self._borrowed = []
        if loans := list(self._lent):
            self._lent.clear()
            averages, aside = getattr(optimizer, "averages", None) or {}, next(_ids)
            for name in names:
                if (loans[0].id, name) in averages:
                    averages[aside, name] = averages[loans[0].id, name].copy()
            for loan in loans:
                loan.id = aside
