"""The optional C extension, and the choice among its kernels."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..compat.cores import n_cores
from ..errors import ListenersError

VARIABLE = "SPACY_LISTENERS_KERNEL"


class Kernel(NamedTuple):
    name: str
    address: int
    panel_width: int


try:
    C: Any = import_module("._native", __package__)
except ModuleNotFoundError:  # The package was installed without a compiler.
    C = None

KERNELS = {name: Kernel(name, *rest) for name, rest in C.kernels().items()} if C else {}
"""The kernels that this CPU can run, the fastest first."""
CONSTANTS: dict[str, int] = C.constants() if C else {}


def kernel_name() -> str | None:
    """The kernel that a new runtime gets, or `None` if int8 has to run on torch."""
    forced = os.environ.get(VARIABLE)
    if not forced:  # The plain kernel is for checking the others: it is slower than torch.
        return next((name for name in KERNELS if name != "plain"), None)
    if forced != "none" and forced not in KERNELS:
        raise ListenersError(
            f"{VARIABLE} is {forced!r}, which this CPU and installation can't run. "
            f"Unset it, or use one of: {', '.join([*KERNELS, 'none'])}."
        )
    return None if forced == "none" else forced


def why_no_kernel() -> str:
    """The end of a sentence about the native runtime, for when `kernel_name` gives `None`."""
    if C:
        return f"it has no kernel for this CPU, or {VARIABLE} turns it off"
    return (
        f"it isn't built in {Path(__file__).parents[1]}. If that is a clone, which hides an "
        "installed copy, run from another folder. Otherwise, install again with a C compiler"
    )


def thread_limit() -> int:
    """The user's setting: torch's if torch is in use, else OMP_NUM_THREADS, else all cores."""
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return get_num_threads()
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(setting) if setting.isdecimal() and int(setting) else n_cores()
