"""Dropout that costs less on a CPU, where torch draws one random number for each value."""

from typing import Any

import torch
from torch import Tensor, nn


def draw_mask(shape: tuple[int, ...], rate: float) -> Tensor:
    """Which values to keep, as bytes. Each 64-bit draw decides for four."""
    size = torch.Size(shape).numel()
    bits = torch.empty(-(-size // 4), dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[:size].view(shape) >= round(rate * 2**16) - 2**15
    return keep.view(torch.uint8)


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, rate: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.rate = rate
        return _apply(x, mask, rate)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return _apply(gradient, ctx.saved_tensors[0], ctx.rate), None, None


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        if not x.is_cpu:
            return super().forward(x)
        return _Drop.apply(x, draw_mask(x.shape, self.p), self.p)


class DroppedAttention(torch.autograd.Function):
    """Attention with dropout, for `[windows, heads, pieces, head width]` on a CPU.

    torch keeps three fp32 tensors of `pieces * pieces` for the backward pass. This keeps one of
    bytes, and computes the attention weights again.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        weights = _weights(query, key)
        mask = draw_mask(weights.shape, rate)
        ctx.save_for_backward(query, key, value, mask)
        ctx.rate = rate
        return _apply(weights, mask, rate) @ value

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple:
        query, key, value, mask = ctx.saved_tensors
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
