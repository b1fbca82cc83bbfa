"""Telling the user how far a long task is, on a terminal and in a log."""

import math
import time
from collections.abc import Callable

from tqdm import tqdm

FEWEST_TIMED = 10
"""The first steps are slow, so an estimate from fewer steps would overstate the time left."""


class Meter:
    """Counts up to `total` units. `done` of them were done by an earlier run."""

    def __init__(
        self, title: str, unit: str, total: int, done: int, say: Callable[[str], None] | None
    ) -> None:
        """say: Prints a line. If it is `None`, neither lines nor a bar are shown."""
        self.title, self.unit, self.total, self.done, self.say = title, unit, total, done, say
        self._before, self._started = done, time.monotonic()
        hidden = None if say else True  # With None, tqdm draws only on a terminal.
        self._bar = tqdm(
            desc=title, total=total, initial=done, unit=f" {unit}", disable=hidden, leave=False
        )

    def add(self, n_units: int, *, did_work: bool = True) -> None:
        self.done += n_units
        self._before += n_units * (not did_work)
        self._bar.update(n_units)

    def report(self, more: str = "", n_later: int = 0) -> None:
        """Say a line with the time left, which includes `n_later` units of a following task."""
        line = f"{self.title}: {self.done:,} of {self.total:,} {self.unit}"
        if (n_timed := self.done - self._before) >= FEWEST_TIMED:
            pace = (time.monotonic() - self._started) / n_timed
            line += f", {math.ceil(pace * (self.total - self.done + n_later) / 60):,} min left"
        if self.say:
            self._bar.clear()
            self.say(line + more)

    def close(self) -> None:
        if self.say and self.done == self.total > self._before:
            self._bar.clear()
            self.say(f"{self.title}: done")
        self._bar.close()
