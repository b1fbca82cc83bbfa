"""Low-rank adapters. A `Dense` layer with one computes with `weight + lora_up @ lora_down`."""

from collections.abc import Iterable, Mapping

import torch

from .weight import Weight


def rank_of(weights: Mapping[str, Weight]) -> int | None:
    return next((len(w.tensor) for name, w in weights.items() if name.endswith("lora_down")), None)


def merged(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Weights that compute the same without adapters."""
    result = dict(weights)
    for layer in (n.removesuffix(".lora_down") for n in weights if n.endswith(".lora_down")):
        base, up, down = (result.pop(f"{layer}.{n}") for n in ("weight", "lora_up", "lora_down"))
        total = torch.addmm(base.tensor, up.tensor, down.tensor)
        result[f"{layer}.weight"] = Weight(total).deduplicated()
    return result


def with_rank(
    weights: Mapping[str, Weight], rank: int | None, layers: Iterable[str]
) -> dict[str, Weight]:
    """Weights that compute the same, with adapters of this rank. Others are merged in first."""
    if rank == rank_of(weights):
        return dict(weights)
    result = merged(weights)
    if rank is not None:
        for layer in layers:
            base = result[f"{layer}.weight"].tensor
            n_outputs, n_inputs = base.shape
            down = base.new_empty(rank, n_inputs).normal_(std=n_inputs**-0.5)
            result[f"{layer}.lora_down"] = Weight(down)
            result[f"{layer}.lora_up"] = Weight(base.new_zeros(n_outputs, rank))
    return result
