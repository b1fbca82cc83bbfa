"""Locks and caches that a forked child can use, whatever other threads were doing at the fork."""

import os
import threading
from typing import TYPE_CHECKING, Any


class Lock:
    """A reentrant lock of which each process has its own."""

    def __init__(self) -> None:
        self._by_process: dict[int, Any] = {}

    def __call__(self) -> Any:
        """This process's lock, for a `with` statement."""
        return self._by_process.setdefault(os.getpid(), threading.RLock())


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:  # noqa: N801
        """Like that of Python 3.12. Older ones hold a lock, which a fork could leave locked."""

        def __init__(self, compute: Any) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
