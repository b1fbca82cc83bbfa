"""Dropout that is faster on a CPU than torch's, which draws a random number for each value."""

from typing import Any

import torch
from torch import Tensor, nn

from .rows import fill


def draw_mask(shape: tuple[int, ...], rate: float) -> Tensor:
    """A uint8 array of this shape, with 1 for each value to keep. One draw decides four values."""
    size = torch.Size(shape).numel()
    bits = torch.empty(-(-size // 4), dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[:size].view(shape) >= round(rate * 2**16) - 2**15
    return keep.view(torch.uint8)


def dropout(x: Tensor, rate: float, n_pieces: int) -> Tensor:
    """Dropout for `[rows, width]`, which keeps one byte a value for the backward pass.

    The rows past `n_pieces` are filler, and use up no random numbers.
    """
    if not rate:
        return x
    if not x.is_cpu:
        return nn.functional.dropout(x, rate)
    return _Drop.apply(x, fill(draw_mask((n_pieces, x.shape[1]), rate), len(x)), rate)


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, rate: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.rate = rate
        return _apply(x, mask, rate)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return _apply(gradient, ctx.saved_tensors[0], ctx.rate), None, None


class DroppedAttention(torch.autograd.Function):
    """Attention with dropout, for `[windows, heads, pieces, head width]` on a CPU.

    torch keeps three fp32 tensors of `pieces * pieces` for the backward pass. This class keeps
    one of bytes, and computes the attention weights again. The arithmetic is fp32, since in bf16
    oneDNN would keep kernels for every count and length of windows (see `rows.py`).
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            weights = _weights(query.float(), key.float())
            mask = draw_mask(weights.shape, rate)
            ctx.save_for_backward(query, key, value, mask)
            ctx.rate = rate
            return (_apply(weights, mask, rate) @ value.float()).to(value.dtype)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple:
        *inputs, mask = ctx.saved_tensors
        query, key, value, d_output = (x.float() for x in (*inputs, d_output))
        weights = _weights(query, key)
        dropped = _apply(weights, mask, ctx.rate)
        d_scores = (d_output @ value.mT).mul_(dropped)
        d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
        scale = query.shape[-1] ** -0.5
        return (d_scores @ key) * scale, (d_scores.mT @ query) * scale, dropped.mT @ d_output, None


def _weights(query: Tensor, key: Tensor) -> Tensor:
    return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1)


def _apply(x: Tensor, mask: Tensor, rate: float) -> Tensor:
    return mask.to(x.dtype).mul_(x).div_(1 - rate)
