"""Attention over windows that lie end to end in one sequence, with no padding."""

from collections.abc import Sequence
from itertools import groupby

import torch
from curated_transformers.layers import AttentionMask, AttentionScorer, QkvSplit
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Packing(AttentionMask):
    """Where the windows lie. It reaches the scorer in the place of a mask."""

    def __init__(self, lengths: Sequence[int]) -> None:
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
        runs = attention_mask.runs
        sizes = [count * length for count, length in runs]
        parts = [x.squeeze(0).transpose(0, 1).split(sizes) for x in (query, key, value)]
        dropout = self.dropout if self.training else 0.0
        outputs = []
        for run, *inputs in zip(runs, *parts, strict=True):
            q, k, v = (x.unflatten(0, run).transpose(1, 2) for x in inputs)
            output = scaled_dot_product_attention(q, k, v, dropout_p=dropout)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).transpose(0, 1).unsqueeze(0)
