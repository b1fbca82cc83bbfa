"""Where an encoder's moments and averages lie in a Thinc optimizer, which keys them by an id."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakSet

_ids = count()


@dataclass(eq=False)
class _Loan:
    """A copy's way to the averages that the original had at replacement: their optimizer id."""

    id: int


class OptimizerKeys:
    """An engine's id in the optimizer, and where it finds its averages.

    A new copy has no averages of its own, but its head has, from before the replacement. So until
    its first step, the copy borrows the averages that the shared encoder had then.
    """

    def __init__(self) -> None:
        self.id = next(_ids)
        self._borrowed: list[_Loan] = []
        self._lent: WeakSet[_Loan] = WeakSet()

    def borrow_from(self, original: "OptimizerKeys") -> None:
        self._borrowed = original._borrowed or [_Loan(original.id)]
        if not original._borrowed:  # Or it has none of its own, and passes on its loan.
            original._lent.add(self._borrowed[0])

    def renew(self, *, keep_loan: bool) -> None:
        """Start without moments and averages, as new adapters must."""
        self.id = next(_ids)
        self._borrowed = self._borrowed if keep_loan else []

    def average(self, averages: Mapping[tuple[int, str], Any], name: str) -> Any:
        """The array of this weight's average, or `None`."""
        return averages.get((self._borrowed[0].id if self._borrowed else self.id, name))

    def before_step(self, optimizer: Any, names: Iterable[str]) -> None:
        """The step will change our averages, so save them under a new id for those who borrow."""
        self._borrowed = []
        if loans := list(self._lent):
            self._lent.clear()
            averages, aside = getattr(optimizer, "averages", None) or {}, next(_ids)
            for name in names:
                if (loans[0].id, name) in averages:
                    averages[aside, name] = averages[loans[0].id, name].copy()
            for loan in loans:
                loan.id = aside
