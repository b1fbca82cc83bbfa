"""Prediction in C for the package's own families. It needs only numpy: see docs/native.md."""

from ....native.extension import kernel_name, why_no_kernel
from .runtime import NativeRuntime

__all__ = ["NativeRuntime", "kernel_name", "why_no_kernel"]
