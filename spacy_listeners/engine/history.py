"""Naming the states that an encoder goes through, so that a head can tell if it still fits.

Only an optimizer's step makes a new state. Precision, averaging, merging adapters and copying
all keep it, because the heads go on working after those.
"""

import hashlib
from collections import deque
from collections.abc import Mapping
from typing import Protocol

from ..weights.weight import Weight

UNTRAINED = "untrained-"
"""What the id of a first state starts with."""


class Follower(Protocol):
    state: str | None
    """The state id of the encoder that a head was last trained with."""


def first_state(weights: Mapping[str, Weight], tokenizer_digest: str) -> str:
    """An id that is equal for all loads of one checkpoint."""
    digests = sorted(f"{name} {weight.digest}" for name, weight in weights.items())
    return UNTRAINED + _digest(*digests, tokenizer_digest)


class History:
    """An encoder's current state, its recent ones, and the heads that get the next."""

    def __init__(self, state: str | None = None) -> None:
        self.state = state
        self.recent: deque[str | None] = deque(maxlen=100)
        self.followers: set[Follower] = set()

    def enrol(self, head: Follower) -> None:
        """The head is learning from the current state, and gets the next one too."""
        head.state = self.state
        self.followers.add(head)

    def keep_up(self, head: Follower, *, step_is_due: bool) -> None:
        """The optimizer is stepping this head, which may have had no gradient in this batch.

        The encoder's own step may have just been taken, or still be due. Either way, a head that
        was up to date gets the new state. One that was not stays behind.
        """
        if head.state == self.state or (self.recent and head.state == self.recent[-1]):
            head.state = self.state
            if step_is_due:
                self.followers.add(head)

    def advance(self, *evidence: object) -> None:
        """Name the state after a step. Equal runs, and all ranks of one run, give equal ids."""
        self.recent.append(self.state)
        self.state = _digest(self.state, *evidence)
        while self.followers:
            self.followers.pop().state = self.state


def _digest(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]
