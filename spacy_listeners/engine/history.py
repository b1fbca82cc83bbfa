"""Naming the states that an encoder goes through, so that a head can tell if it still fits.

Only an optimizer's step makes a new state. Precision, averaging, merging adapters and copying
all keep it, because the heads go on working after those.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

from ..encoder.weights.weight import Weight


class Follower(Protocol):
    state: str | None
    """The state id of the encoder that a head was last trained with."""


class Dependent(ABC):
    """A reader that needs the weights which it learned with, and so is told before they change."""

    @abstractmethod
    def before_step(self, *, is_first: bool) -> None:
        """is_first: The optimizer has not stepped this encoder before."""

    @abstractmethod
    def before_loading(self) -> None: ...


def first_state(weights: Mapping[str, Weight], tokenizer_digest: str) -> str:
    """An id that is equal for all loads of one checkpoint."""
    digests = sorted(f"{name} {weight.digest}" for name, weight in weights.items())
    return "untrained-" + _digest(*digests, tokenizer_digest)


class History:
    """An encoder's current state, and the heads that get the next."""

    def __init__(self, state: str | None = None) -> None:
        self.state = state
        self.followers: set[Follower] = set()

    def enrol(self, head: Follower) -> None:
        """The head is learning from the current state, and gets the next one too."""
        head.state = self.state
        self.followers.add(head)

    def advance(self, *evidence: object) -> None:
        """Name the state after a step. Equal runs, and all ranks of one run, give equal ids."""
        self.state = _digest(self.state, *evidence)
        while self.followers:
            self.followers.pop().state = self.state


def _digest(*parts: object) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]
