"""How many cores this process may use, and how many of them the user wants it to."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def n_cores() -> int:
    """The cores that this process may run on, or a container's CPU quota if that is less."""
    if hasattr(os, "sched_getaffinity"):
        visible = len(os.sched_getaffinity(0))
    else:
        visible = os.cpu_count() or 1
    return max(1, round(min(visible, _quota())))


def thread_limit() -> int | None:
    """The number in `OMP_NUM_THREADS`, if it is set. Of a list such as "4,2", the first."""
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(first) or None if first.isdecimal() else None


def n_threads() -> int:
    """How many workers or threads to keep busy: `n_cores()`, or `OMP_NUM_THREADS` if less."""
    return min(n_cores(), thread_limit() or n_cores())


def torchrun_chose_the_limit() -> bool:
    """Whether `OMP_NUM_THREADS` is the 1 that torchrun sets when the user has set nothing.

    Only Linux can tell, by showing whether torchrun itself was started with the variable.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ and thread_limit() == 1:
        with suppress(OSError):
            started_with = b"\0" + Path(f"/proc/{os.getppid()}/environ").read_bytes()
            return b"\0OMP_NUM_THREADS=" not in started_with
    return False


@cache
def _quota() -> float:
    """The lowest CPU quota. It is cached, because reading the files would slow short calls."""
    return min(_quotas(), default=math.inf)


def _quotas() -> Iterator[float]:
    """The CPU quotas, in cores, of this process's Linux control groups and of those above them."""
    lines = []
    with suppress(OSError):
        lines = OWN_CGROUPS.read_text().splitlines()
    for line in lines:
        _, controllers, own = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 names its controllers and has two files. Version 2 has both numbers in one.
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(own.lstrip("/"))
        for each in [group, *group.parents]:
            with suppress(OSError, ValueError):  # No such group here, or a quota of "max".
                text = " ".join((CGROUPS / controllers / each / n).read_text() for n in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
