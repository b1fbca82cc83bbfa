"""An encoder as a value: its shape, its weights, and how it runs."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from .config import EncoderConfig
from .options import Options
from .precision import resolve_precision
from .runtimes.runtime import FROM_IDS, Runtime
from .weights import lora
from .weights.weight import Weight

if TYPE_CHECKING:
    from .runtimes.on_torch import TorchRuntime


class Encoder:
    """Making one copies no tensor and builds no network: a runtime is prepared at its first use.

    weights: By name. Their adapters are merged or added to match `options.lora_rank`.
    device: As torch names it, such as "cpu" or "cuda:0".
    """

    def __init__(
        self, config: EncoderConfig, weights: Mapping[str, Weight], options: Options, device: str
    ) -> None:
        self.config = config
        self.options = options
        self.device = device
        self.precision = resolve_precision(options.precision, device, train=False)
        moved = {name: weight.to(device) for name, weight in weights.items()}
        self.weights: Mapping[str, Weight] = _with_rank(config, moved, options.lora_rank)
        self.rates = options.rates(config, list(self.weights))
        """The weights that learn, each with its factor on the optimizer's rate."""

    @property
    def runtime(self) -> Runtime:
        """The runtime that predicts."""
        return self.torch_runtime

    @cached_property
    def torch_runtime(self) -> "TorchRuntime":
        from .runtimes.on_torch import TorchRuntime

        return TorchRuntime(self.config, self.weights, self.options, self.device, self.rates)

    @cached_property
    def trunk_height(self) -> int:
        """How far up training may use the states of prediction, and so share them.

        That is as far as nothing learns, if those layers would apply no dropout anyway, or
        `frozen_dropout` says that they should not.
        """
        config, options = self.config, self.options
        rates = (config.dropout, config.attention_dropout) if options.dropout is None else ()
        is_exact = self.precision == "fp32" and not any([options.dropout, *rates])
        if config.backend != "packed" or (options.frozen_dropout and not is_exact):
            return FROM_IDS
        return min(config.heights_of(name)[0] for name in self.rates) - 1

    def weights_by_height(self) -> list[frozenset[tuple[str, Weight]]]:
        """For each height, the names and weights that compute it from the height below."""
        groups: list[set] = [set() for _ in range(self.config.n_layers + 1)]
        for name, weight in lora.without_idle_adapters(self.weights).items():
            # A padded network cannot start in the middle, so it shares all of a pass or nothing.
            for height in self.config.heights_of(name) if self.config.backend == "packed" else [0]:
                groups[height].add((name, weight))
        return list(map(frozenset, groups))

    def succeeded_by(self, changed: Mapping[str, Weight]) -> "Encoder":
        """The encoder with some weights changed. It takes over this one's torch network."""
        successor = copy.copy(self)
        successor.weights = {**self.weights, **changed}
        if "torch_runtime" in vars(self):
            self.torch_runtime.point_at(changed)
        return successor


def _with_rank(
    config: EncoderConfig, weights: dict[str, Weight], rank: int | None
) -> dict[str, Weight]:
    """Weights that compute the same, with adapters of this rank. Others are merged in first."""
    if rank == lora.rank_of(weights):
        return weights
    if rank is None:
        return lora.merged(weights)
    from .runtimes.networks import build_network

    layers = build_network(config, Options()).dense_layers()
    return lora.with_adapters(lora.merged(weights), rank, layers)
