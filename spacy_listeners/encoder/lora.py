"""Low-rank adapters. A `Dense` layer with one computes with `weight + lora_up @ lora_down`."""

import re
from collections.abc import Mapping

import torch

from .weight import Weight

_DENSE = re.compile(r"(layers\.\d+\.(?:mha|ffn)\.\w+)\.weight")


def rank_of(weights: Mapping[str, Weight]) -> int | None:
    return next((len(w.tensor) for name, w in weights.items() if name.endswith("lora_down")), None)


def with_rank(weights: Mapping[str, Weight], rank: int | None) -> dict[str, Weight]:
    """Weights that compute the same, with adapters of this rank. Others are merged in first."""
    result = dict(weights)
    if rank == rank_of(weights):
        return result
    for match in filter(None, map(_DENSE.fullmatch, weights)):
        name, down, up = match[0], f"{match[1]}.lora_down", f"{match[1]}.lora_up"
        base = result[name].tensor
        if down in result:
            merged = torch.addmm(base, result.pop(up).tensor, result.pop(down).tensor)
            result[name] = Weight(merged).deduplicated()
        if rank is not None:
            n_outputs, n_inputs = base.shape
            result[down] = Weight(base.new_empty(rank, n_inputs).normal_(std=n_inputs**-0.5))
            result[up] = Weight(base.new_zeros(n_outputs, rank))
    return result
