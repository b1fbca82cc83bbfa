"""Attention over windows that lie end to end in one sequence, with no padding."""

from collections.abc import Sequence
from itertools import accumulate, groupby

import torch
from curated_transformers.layers import AttentionMask, AttentionScorer, QkvSplit
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .dropout import DroppedAttention

LOCAL_BLOCK = 128


class Packing(AttentionMask):
    """Where the windows lie. It reaches the scorer in the place of a mask."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.longest = max(lengths)
        self.bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
        self.runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        """(count, length) for each run of windows of one length."""
        self.positions = torch.cat([torch.arange(n) for n in lengths]).to(device)
        self.bias: Tensor | None = None
        """`[heads, longest, longest]`, added to the scores of every layer."""


class StackedQkv(QkvSplit):
    """Splits a projection that holds all queries, then all keys, then all values."""

    def split(
        self, *, projection: Tensor, head_width: int, n_query_heads: int, n_key_value_heads: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = projection.unflatten(-1, (3, n_query_heads, head_width)).unbind(2)
        return query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)


class PackedAttention(AttentionScorer):
    """Attends within each window, in one kernel call for each run of equal lengths."""

    def __init__(
        self, dropout: float, rotary_base: float | None = None, reach: int | None = None
    ) -> None:
        """`reach` is the greatest distance at which a piece is seen."""
        super().__init__()
        self.dropout = dropout
        self.rotary_base = rotary_base
        self.reach = reach

    def forward(
        self,
        *,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Packing,
        use_causal_mask: bool,
    ) -> Tensor:
        """Inputs and output are `[1, heads, pieces, head width]`."""
        inputs = [x.squeeze(0).transpose(0, 1) for x in (query, key, value)]
        packing = attention_mask
        if self.rotary_base is not None:
            inputs[:2] = _rotate(inputs[:2], packing.positions, self.rotary_base)
        dropout = self.dropout if self.training else 0.0
        plain = not dropout and packing.bias is None and self.reach is None
        if plain and query.is_cuda and query.dtype == torch.bfloat16:  # All that the kernel takes.
            output = _attend_varlen(inputs, packing)
        else:
            output = self._attend_by_run(inputs, packing, dropout)
        return output.transpose(0, 1).unsqueeze(0)

    def _attend_by_run(self, inputs: list[Tensor], packing: Packing, dropout: float) -> Tensor:
        """Inputs and output are `[pieces, heads, head width]`."""
        sizes = [count * length for count, length in packing.runs]
        outputs = []
        for run, *parts in zip(packing.runs, *(x.split(sizes) for x in inputs), strict=True):
            query, key, value = (x.unflatten(0, run).transpose(1, 2) for x in parts)
            length = run[1]
            if self.reach is not None and length > self.reach + 1:
                output = _attend_locally(query, key, value, self.reach, dropout)
            elif packing.bias is not None:
                bias = packing.bias[None, :, :length, :length].to(query.dtype)
                output = scaled_dot_product_attention(query, key, value, bias, dropout)
            elif dropout and query.is_cpu:
                output = DroppedAttention.apply(query, key, value, dropout)
            else:
                output = scaled_dot_product_attention(query, key, value, dropout_p=dropout)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _rotate(inputs: list[Tensor], positions: Tensor, base: float) -> list[Tensor]:
    width = inputs[0].shape[-1]
    speeds = 1.0 / base ** (torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None, None] * speeds
    cos, sin = angles.cos(), angles.sin()
    return [
        torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(a.dtype)
        for a, b in (x.chunk(2, -1) for x in inputs)
    ]


def _attend_locally(
    query: Tensor, key: Tensor, value: Tensor, reach: int, dropout: float
) -> Tensor:
    """A block of queries at a time, so that time and memory are linear in the length."""
    positions = torch.arange(query.shape[2], device=query.device)
    outputs = []
    for start in range(0, len(positions), LOCAL_BLOCK):
        block = slice(start, start + LOCAL_BLOCK)
        near = slice(max(0, start - reach), block.stop + reach)
        mask = (positions[block, None] - positions[near]).abs() <= reach
        inputs = query[:, :, block], key[:, :, near], value[:, :, near]
        outputs.append(scaled_dot_product_attention(*inputs, mask, dropout))
    return torch.cat(outputs, 2)


def _attend_varlen(inputs: list[Tensor], packing: Packing) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn  # It is slow to import.

    query, key, value = inputs
    bounds, longest = packing.bounds, packing.longest
    return varlen_attn(query, key, value, bounds, bounds, longest, longest)  # type: ignore[return-value]
