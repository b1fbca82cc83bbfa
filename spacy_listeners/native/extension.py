"""The C extension, and the choice among its kernels."""

import ctypes
import hashlib
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from ..compat import cores
from ..compat.extras import has_torch
from ..errors import ListenersError
from .structs import Call, Dense, Layer, Model, Trees, aligned, round_up

VARIABLE = "SPACY_LISTENERS_KERNEL"
FOLDER = Path(__file__).parent


class Kernel(NamedTuple):
    name: str
    address: int
    panel_width: int


def load() -> tuple[Any, str | None]:
    """The extension, or else why it cannot be used. A stale one would misread its structs."""
    try:
        module = import_module("._native", __package__)
    except ModuleNotFoundError:
        return None, "isn't built"
    except ImportError as error:
        return None, f"cannot be imported ({error})"
    built = module.constants()
    mirrors = Layer, Model, Call, Dense, Trees
    expected: dict = {each.__name__: ctypes.sizeof(each) for each in mirrors}
    if files := sorted(FOLDER.glob("c/*.[ch]")):  # Only a clone has them.
        source = b"".join(file.read_bytes() for file in files)
        expected["SOURCE"] = f"sha{hashlib.sha256(source).hexdigest()}"
    if not expected.items() <= built.items():
        return None, "was built from other source"
    return module, None


C, PROBLEM = load()
KERNELS = {name: Kernel(name, *rest) for name, rest in C.kernels().items()} if C else {}
"""The kernels that this CPU can run, the fastest first."""
CONSTANTS: dict[str, int] = C.constants() if C else {}


def kernel_name() -> str | None:
    """The kernel that a new runtime gets, or `None` if torch has to do the work."""
    forced = os.environ.get(VARIABLE)
    if not forced:  # The plain kernel is slower than torch.
        return next((name for name in KERNELS if name != "plain" or not has_torch()), None)
    if forced != "none" and forced not in KERNELS:
        raise ListenersError(
            f"{VARIABLE} is {forced!r}, which this CPU and installation can't run. "
            f"Unset it, or use one of: {', '.join([*KERNELS, 'none'])}."
        )
    return None if forced == "none" else forced


def why_no_kernel() -> str:
    """Sentences with the cause and its fix, for when `kernel_name` gives `None`."""
    if not PROBLEM:
        return f"The native runtime has no fast kernel for this CPU, or {VARIABLE} turns it off."
    return (
        f"The native runtime in {FOLDER} {PROBLEM}. Install spacy-listeners again, from a wheel or "
        "with GCC or Clang. In a clone, which hides an installed copy, run `pip install -e .`."
    )


def thread_limit() -> int:
    """The user's setting: torch's if torch is in use, else OMP_NUM_THREADS, else all cores."""
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return get_num_threads()
    return cores.thread_limit() or cores.n_cores()


def pack(
    kernel: Kernel, values: numpy.ndarray, scales: numpy.ndarray | None = None
) -> dict[str, Any]:
    """The fields of a `Linear` for a matrix `[outputs, inputs]`: int8 with scales, or else fp32."""
    values = numpy.ascontiguousarray(values, numpy.float32 if scales is None else numpy.int8)
    n_outputs, n_bytes = len(values), values[0].nbytes
    depth = round_up(n_bytes, CONSTANTS["GROUP"])
    panels = aligned(numpy.int8, round_up(n_outputs, kernel.panel_width), depth)
    panels.fill(0)
    sums = numpy.empty(n_outputs, numpy.int32)
    n_panels = 0 if scales is None else len(panels) // kernel.panel_width
    order = numpy.empty((n_panels, 1 + depth // CONSTANTS["GROUP"]), numpy.uint16)
    targets = panels.ctypes.data, 0 if scales is None else sums.ctypes.data, order.ctypes.data
    C.pack(kernel.address, values.ctypes.data, n_outputs, n_bytes, *targets)
    return {"panels": panels, "order": order, "sums": sums, "scales": scales}
