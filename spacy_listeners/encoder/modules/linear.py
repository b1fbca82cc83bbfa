"""Linear layers for training. They take `[..., inputs]` and give `[..., outputs]`.

With `plain`, fp32 is always multiplied by the BLAS.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...compat.torch_cpu import capabilities, onednn_linear
from .kernels import NO_ACTIVATION, WIDE_VECTORS, onednn_works

ONEDNN_IS_FASTER = WIDE_VECTORS and "AMD" in capabilities().get("cpu_name", "")
"""On weights that aren't prepacked, oneDNN has up to twice the speed of torch's BLAS on AMD's CPUs
with AVX-512, and down to half of it on Intel's."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, plain: bool = False) -> Tensor:
    """`x @ weight.T + bias`."""
    if _suits_onednn(x, plain):
        return _OneDnnLinear.apply(_rows(x), weight, bias).view(*x.shape[:-1], len(weight))
    return functional.linear(x, weight, bias)


def adapted_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, *, plain: bool = False
) -> Tensor:
    """`x @ (weight + up @ down).T + bias`. `weight` and `bias` get no gradient."""
    onednn, device = _suits_onednn(x, plain), x.device.type
    if torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    y = _AdaptedLinear.apply(_rows(x), weight, bias, down, up, onednn)
    return y.view(*x.shape[:-1], len(weight))


def _suits_onednn(x: Tensor, plain: bool) -> bool:
    in_fp32 = x.is_cpu and not torch.is_autocast_enabled("cpu")
    return in_fp32 and not plain and ONEDNN_IS_FASTER and onednn_works(torch.float32)


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None, onednn: bool) -> Tensor:
    """`x @ weight.T + bias`, in the number format of `x`."""
    if onednn:
        return onednn_linear(x, weight, bias, NO_ACTIVATION)
    return functional.linear(x, weight.to(x.dtype), bias if bias is None else bias.to(x.dtype))


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _multiply(x, weight, bias, True)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _multiply(d_y, weight.T, None, True) if for_x else None,
            _multiply(d_y.T, x.T, None, True) if for_weight else None,
            d_y.sum(0) if for_bias else None,
        )


class _AdaptedLinear(torch.autograd.Function):
    """Merges the adapter into a passing copy of the weight, in each direction.

    That costs as much as `rank` more rows. A separate branch for the adapter would need a second
    array as large as the output, and would leave small arrays between the large freed ones, so
    that the heap could not reuse them. Here only `x` is kept, as for a layer without adapter.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        onednn: bool,
    ) -> Tensor:
        ctx.save_for_backward(x if any(ctx.needs_input_grad[3:5]) else None, weight, down, up)
        ctx.onednn = onednn
        with torch.autocast(x.device.type, enabled=False):
            return _multiply(x, weight.addmm(up, down), bias, onednn)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple:
        x, weight, down, up = ctx.saved_tensors
        d_x = d_down = d_up = None
        if ctx.needs_input_grad[0]:
            d_x = _multiply(d_y, weight.addmm(up, down).T, None, ctx.onednn)
        if x is not None:
            # In bf16, each of these four thin products would need its own oneDNN kernels.
            x, d_y = x.float(), d_y.float()
            d_down, d_up = (d_y @ up).T @ x, d_y.T @ (x @ down.T)
        return d_x, None, None, d_down, d_up, None
