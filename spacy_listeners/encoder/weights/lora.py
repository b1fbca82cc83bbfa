"""Low-rank adapters. A linear layer with an adapter uses `weight + lora_up @ lora_down`."""

from collections.abc import Iterable, Mapping

from .weight import Weight


def rank_of(weights: Mapping[str, Weight]) -> int | None:
    return next((w.shape[0] for name, w in weights.items() if name.endswith("lora_down")), None)


def merged(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Weights that compute the same without adapters."""
    result = dict(weights)
    for layer in (n.removesuffix(".lora_down") for n in weights if n.endswith(".lora_down")):
        up, down = (result.pop(f"{layer}.lora_{side}").tensor for side in ("up", "down"))
        total = result[f"{layer}.weight"].tensor.addmm(up, down)
        result[f"{layer}.weight"] = Weight(total).deduplicated()
    return result


def with_adapters(
    weights: Mapping[str, Weight], rank: int, layers: Iterable[str]
) -> dict[str, Weight]:
    """The weights, and new adapters on these linear layers that add nothing until they learn."""
    result = dict(weights)
    for layer in layers:
        base = result[f"{layer}.weight"].tensor
        n_outputs, n_inputs = base.shape
        down = base.new_empty(rank, n_inputs).normal_(std=n_inputs**-0.5)
        result[f"{layer}.lora_down"] = Weight(down)
        result[f"{layer}.lora_up"] = Weight(base.new_zeros(n_outputs, rank))
    return result


def is_idle(up: Weight) -> bool:
    """Whether an adapter's `lora_up` is all zero, as it is before the adapter's first step."""
    return up.prepared("is zero", lambda: not up.array.any())


def in_use(weight: Weight) -> Weight:
    """Mark an adapter's weight as non-zero and return it, so `is_idle` needn't read a GPU."""
    weight.prepared("is zero", lambda: False)
    return weight


def without_idle_adapters(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    result = dict(weights)
    for name in weights:
        if name.endswith(".lora_up") and is_idle(weights[name]):
            del result[name], result[name.removesuffix("up") + "down"]
    return result
