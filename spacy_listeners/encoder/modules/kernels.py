"""Linear layers for inference, on weights that are prepared once.

oneDNN's operators are private to torch. Each is used only after it has given the right answer on
this machine. Otherwise torch's public function does the work.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from ...compat.forks import cached_property
from ...compat.torch_private import onednn_linear, onednn_pack
from ..devices import has_bf16

Activation = tuple[str, str]
"""An activation function: oneDNN's name for it, and its variant."""
NO_ACTIVATION = ("none", "")
Kernel = Callable[[Tensor, Tensor, Activation], Tensor]
"""Takes `[..., inputs]`, the bias and the activation, and gives `[..., outputs]`."""

NUMBER_FORMATS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
"""The torch dtype of each precision."""
FEW_ROWS = 128
"""Without AVX-512, the most rows that oneDNN multiplies faster than the BLAS."""
WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
"""Whether the CPU has AVX-512."""


def make_kernel(weight: Tensor, precision: str) -> Kernel:
    """Prepare an fp32 weight, `[outputs, inputs]`, for multiplying in this precision."""
    if precision == "fp32":
        return FloatKernel(weight)
    half = NUMBER_FORMATS[precision]
    if has_bf16(weight.device.type) if precision == "bf16" else not weight.is_cpu:
        return FloatKernel(weight.to(half))
    # Emulate 16-bit instructions by rounding the inputs and summing in fp32. torch's own emulation
    # of bf16 is nine times slower.
    exact = FloatKernel(weight.to(half).float())
    return lambda x, bias, activation: exact(x.to(half), bias.to(half), activation).to(half)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """Apply the activation to `x`, which is overwritten unless it needs a gradient."""
    name, variant = activation
    in_place = not x.requires_grad
    if name == "gelu":
        gelu = torch.ops.aten.gelu_ if in_place else functional.gelu
        return gelu(x, approximate=variant)
    if name == "none":
        return x
    return (functional.relu if name == "relu" else functional.silu)(x, inplace=in_place)


class FloatKernel:
    """A `Kernel` that multiplies in the weight's own number format.

    With AVX-512, oneDNN is at least as fast as the BLAS. Without AVX-512, oneDNN's fused GELU
    is slow, and oneDNN wins only on few rows, where the BLAS spends its time packing the weights.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight, self.dtype = weight, weight.dtype
        self.onednn = weight.is_cpu and onednn_works(weight.dtype)
        if self.onednn and WIDE_VECTORS:
            self.weight = self.packed  # Only the packed form is used, so the other can be freed.

    @cached_property
    def packed(self) -> Tensor:
        return onednn_pack(self.weight)

    def __call__(self, x: Tensor, bias: Tensor, activation: Activation) -> Tensor:
        if not x.dtype == bias.dtype == self.dtype:
            x, bias = x.to(self.dtype), bias.to(self.dtype)
        if self.onednn and WIDE_VECTORS:
            return onednn_linear(x, self.packed, bias, activation)
        if self.onednn and x.numel() <= FEW_ROWS * x.shape[-1]:
            return activate(onednn_linear(x, self.packed, bias, NO_ACTIVATION), activation)
        return activate(functional.linear(x, self.weight, bias), activation)


def agrees(compute: Callable[[], Tensor], expected: Tensor, tolerance: float) -> bool:
    """Whether a kernel that may be missing on this machine runs, and gives what is expected."""
    try:
        return torch.allclose(compute().float(), expected, rtol=tolerance, atol=tolerance)
    except (AttributeError, ImportError, RuntimeError, TypeError):
        return False


@cache
def onednn_works(dtype: torch.dtype) -> bool:
    """Whether oneDNN's linear layer exists in this torch, and is right in this number format."""
    x = torch.linspace(-1, 1, 64 * 64).view(64, 64).to(dtype)
    expected = functional.gelu(functional.linear(x.float(), x.float(), x[0].float()))
    return agrees(lambda: onednn_linear(x, onednn_pack(x), x[0], ("gelu", "none")), expected, 0.02)
