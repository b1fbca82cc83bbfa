"""Keeping torch's idle threads from spinning while other processes need the cores.

Between two operations, torch's threads spin so that they can start the next one at once. That
nearly doubles a lone process's speed on single sentences. But on shared cores, a thread spins
while the one that it waits for has no core, and all processes crawl. So threads spin only while
this process gets its cores without waiting. Their number stays the same, and so do all results.
"""

import os
import threading
import time

import torch

from ...compat import openmp

INTERVAL = 0.2
"""Seconds from one look at the kernel's counts to the next."""
CROWDED = 0.25
"""The cores are shared if threads wait for one longer than this share of the time that they run."""
LINGER = 10.0
"""Seconds after the last look at which spinning resumes anyway, for the user's own torch code."""


class CoreWatch:
    """Looks at how long threads wait for a core, and switches spinning off and on."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start anew, as a forked child must: it has none of its parent's threads."""
        self._lock = threading.Lock()
        self._next_look = 0.0
        self._times: dict[str, tuple[int, int]] = {}
        self._holder: threading.Thread | None = None
        """While this thread lives, idle threads sleep."""
        self._release = threading.Event()

    def before_pass(self) -> None:
        """Call this before each pass on a CPU. Most calls only read the clock."""
        if time.monotonic() < self._next_look:
            return
        with self._lock:
            self._next_look = time.monotonic() + INTERVAL
            user_chose = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
            if user_chose or torch.get_num_threads() == 1 or not openmp.is_supported():
                return
            if not self._is_crowded():
                self._release.set()
            elif self._release.is_set() or not (self._holder and self._holder.is_alive()):
                self._release = threading.Event()
                self._holder = threading.Thread(target=self._hold, args=[self._release])
                self._holder.daemon = True
                self._holder.start()

    def _is_crowded(self) -> bool:
        """Whether the threads have waited much since the last look."""
        old, self._times = self._times, openmp.thread_times()
        ran, waited = (
            sum(now[i] - old[thread][i] for thread, now in self._times.items() if thread in old)
            for i in (0, 1)
        )
        return waited > CROWDED * ran

    def _hold(self, release: threading.Event) -> None:
        openmp.shorten_spins_while_this_thread_lives()
        while not release.wait(max(0.0, self._next_look + LINGER - time.monotonic())):
            if time.monotonic() >= self._next_look + LINGER:
                return


# This is process-wide because OpenMP's spinning is.
WATCH = CoreWatch()
