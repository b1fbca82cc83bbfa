"""int8 inference in C for BERT-shaped encoders. It needs only numpy: see docs/native.md."""

from ....native.extension import kernel_name, why_no_kernel
from .runtime import NativeRuntime, supports

__all__ = ["NativeRuntime", "kernel_name", "supports", "why_no_kernel"]
