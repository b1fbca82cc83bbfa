"""Keeping torch's idle threads from spinning while other processes need the cores.

Between two operations, torch's threads spin so that they can start the next one at once. That
nearly doubles a lone process's speed on single sentences. But on shared cores, a thread spins
while the one that it waits for has no core, and all processes crawl. So threads spin only while
this process gets its cores without waiting. The number of threads and all results stay the same.
"""

import os
import threading
import time

import torch

from ...compat import openmp

INTERVAL = 0.2
"""Seconds between two readings of Linux's counts of each thread's running and waiting time."""
CROWDED = 0.25
"""The cores count as shared if threads wait for a core longer than this share of their run time."""
STILL_CROWDED = 0.75
"""`CROWDED` for the time when idle threads sleep. Linux counts waking up as waiting."""
SHORTEST_HOLD, LONGEST_HOLD = 4.0, 60.0
"""The range of seconds for which idle threads sleep, once the cores were found to be shared."""


class CoreWatch:
    """Looks at how long threads wait for a core, and switches spinning off for a while."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start anew, as a forked child must: it has none of its parent's threads."""
        self._lock = threading.Lock()
        self._last_look = self._hold_until = 0.0
        self._times: dict[str, tuple[int, int]] = {}
        self._holder: threading.Thread | None = None
        """While this thread lives, idle threads sleep."""

    def before_pass(self) -> None:
        """Call this before each pass on a CPU. Most calls only read the clock."""
        if time.monotonic() < self._last_look + INTERVAL:
            return
        with self._lock:
            previous, now = self._last_look, time.monotonic()
            self._last_look = now
            user_chose = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
            if user_chose or torch.get_num_threads() == 1 or not openmp.is_supported():
                return
            if self._waiting_share() > (STILL_CROWDED if self._hold_until > previous else CROWDED):
                # Threads should sleep until the next reading, which in training is a step away.
                hold = min(max(SHORTEST_HOLD, 2 * (now - previous)), LONGEST_HOLD)
                self._hold_until = now + hold
            if now < self._hold_until and not (self._holder and self._holder.is_alive()):
                self._holder = threading.Thread(target=self._hold, daemon=True)
                self._holder.start()

    def _waiting_share(self) -> float:
        """How long threads have waited for a core since the last look, over how long they ran."""
        old, self._times = self._times, openmp.thread_times()
        ran, waited = (
            sum(now[i] - old[thread][i] for thread, now in self._times.items() if thread in old)
            for i in (0, 1)
        )
        return waited / max(ran, 1)

    def _hold(self) -> None:
        openmp.shorten_spins_while_this_thread_lives()
        while time.monotonic() < self._hold_until:
            time.sleep(0.1)


# There is one watch for the process, because OpenMP's spinning is set for the process.
WATCH = CoreWatch()
