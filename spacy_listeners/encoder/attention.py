"""Attention over windows that lie end to end in one sequence, with no padding."""

from collections.abc import Sequence
from itertools import accumulate, groupby

import torch
from curated_transformers.layers import AttentionMask, AttentionScorer, QkvSplit
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .dropout import DroppedAttention


class Packing(AttentionMask):
    """Where the windows lie. It reaches the scorer in the place of a mask."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.longest = max(lengths)
        self.bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
        self.runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        """(count, length) for each run of windows of one length."""


class StackedQkv(QkvSplit):
    """Splits a projection that holds all queries, then all keys, then all values."""

    def split(
        self, *, projection: Tensor, head_width: int, n_query_heads: int, n_key_value_heads: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = projection.unflatten(-1, (3, n_query_heads, head_width)).unbind(2)
        return query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)


class PackedAttention(AttentionScorer):
    """Attends within each window, in one kernel call for each run of equal lengths."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout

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
        dropout = self.dropout if self.training else 0.0
        # The variable-length kernel has neither fp32 nor dropout.
        if query.is_cuda and query.dtype == torch.bfloat16 and not dropout:
            output = _attend_varlen(inputs, attention_mask)
        else:
            output = _attend_by_run(inputs, attention_mask, dropout)
        return output.transpose(0, 1).unsqueeze(0)


def _attend_by_run(inputs: list[Tensor], packing: Packing, dropout: float) -> Tensor:
    """Inputs and output are `[pieces, heads, head width]`."""
    sizes = [count * length for count, length in packing.runs]
    outputs = []
    for run, *parts in zip(packing.runs, *(x.split(sizes) for x in inputs), strict=True):
        query, key, value = (x.unflatten(0, run).transpose(1, 2) for x in parts)
        if dropout and query.is_cpu:
            output = DroppedAttention.apply(query, key, value, dropout)
        else:
            output = scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attend_varlen(inputs: list[Tensor], packing: Packing) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn  # It is slow to import.

    query, key, value = inputs
    bounds, longest = packing.bounds, packing.longest
    return varlen_attn(query, key, value, bounds, bounds, longest, longest)  # type: ignore[return-value]
