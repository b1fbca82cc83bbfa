"""Making torch's idle threads sleep, and seeing whether this process has to wait for cores.

Both need Linux, where torch's threads are those of GNU OpenMP.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def is_supported() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "GOMP_parallel")


def shorten_spins_while_this_thread_lives() -> None:
    """Make all idle OpenMP threads sleep after microseconds, where they spin for milliseconds.

    GNU OpenMP reads `OMP_WAIT_POLICY` only when it is loaded. But it also shortens the spins while
    it has more threads than the process has cores (see `GOMP_SPINCOUNT` in its manual). So this
    gives the calling thread a team of that size, which does no work and ends when the thread does.
    """
    openmp = ctypes.CDLL(None)
    no_work = openmp.omp_get_thread_num
    openmp.GOMP_parallel(no_work, None, len(os.sched_getaffinity(0)) + 1, 0)


def thread_times() -> dict[str, tuple[int, int]]:
    """For each thread of this process, the nanoseconds that it has run and has waited for a core.

    Empty where the kernel doesn't count them.
    """
    times = {}
    for path in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # The thread may have ended.
            ran, waited, _ = (path / "schedstat").read_bytes().split()
            times[path.name] = int(ran), int(waited)
    return times
