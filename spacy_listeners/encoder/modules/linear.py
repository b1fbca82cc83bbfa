"""A linear layer for training. On AMD's CPUs, oneDNN multiplies fp32 twice as fast as the BLAS."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...compat.torch_cpu import onednn_linear
from .kernels import NO_ACTIVATION, WIDE_VECTORS, onednn_works


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    in_fp32 = x.is_cpu and not torch.is_autocast_enabled("cpu")
    if in_fp32 and WIDE_VECTORS and onednn_works(torch.float32):
        rows = _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
        return rows.view(*x.shape[:-1], len(weight))
    return functional.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return onednn_linear(x, weight, bias, NO_ACTIVATION)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            onednn_linear(gradient, weight.T, None, NO_ACTIVATION) if for_x else None,
            onednn_linear(gradient.T, x.T, None, NO_ACTIVATION) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
