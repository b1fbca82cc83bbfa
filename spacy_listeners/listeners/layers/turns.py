"""Telling a head that takes turns with others from one that training has left behind."""

from dataclasses import dataclass, field

LEFT_OUT = "it is frozen, disabled or excluded while that encoder is trained"
UNANNOTATED = "it gets no annotation while that encoder is trained"
LEAST_PATIENCE, PATIENCE_PER_MISSED_STEP = 100, 4


@dataclass
class Turns:
    """The steps that a head has sat out under one optimizer, for each of the two reasons.

    The first time, it keeps its weights. If it comes back, it is taking turns, and follows the
    shared encoder through later gaps of that kind, unless one is far longer than any before.
    """

    reason: str = UNANNOTATED
    """Why it would miss the coming step."""
    missed: dict[str, int] = field(default_factory=dict)
    """The steps since it last learned."""
    patience: dict[str, int] = field(default_factory=dict)
    """How many steps in a row it may miss and still follow."""

    def miss(self) -> bool:
        """Count a step that the head sits out, and say whether it follows all the same."""
        self.missed[self.reason] = self.missed.get(self.reason, 0) + 1
        return self.missed[self.reason] <= self.patience.get(self.reason, 0)

    def come_back(self) -> None:
        while self.missed:
            reason, n_steps = self.missed.popitem()
            earlier = self.patience.get(reason, LEAST_PATIENCE)
            self.patience[reason] = max(earlier, PATIENCE_PER_MISSED_STEP * n_steps)

    def forget(self) -> None:
        self.missed.clear()
        self.patience.clear()
