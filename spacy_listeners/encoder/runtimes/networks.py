"""Building the network that a config describes."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor

from ...errors import ListenersError
from ..config import EncoderConfig
from ..modules.network import Network
from ..options import Options
from .packed import PackedNetwork
from .padded import SHORTEST_SHARE, PaddedNetwork


def build_network(config: EncoderConfig, options: Options) -> Network:
    """A network without weights, for the backend that the config names."""
    network: Network
    if config.backend == "packed":
        if options.dropout is not None:
            config = config.with_dropout(options.dropout)
        network = PackedNetwork(config, options.gradient_checkpointing)
    elif config.backend in SHORTEST_SHARE:
        network = PaddedNetwork(config, options.gradient_checkpointing, options.dropout)
    else:
        raise ListenersError(
            f"The saved encoder needs the backend {config.backend!r}. Upgrade spacy-listeners."
        )
    if options.lora_rank is not None:
        for layer in network.dense_layers().values():
            layer.add_adapter(options.lora_rank)
    return network.eval()


@lru_cache(16)
def shapes(config: EncoderConfig, lora_rank: int | None = None) -> Mapping[str, tuple[int, ...]]:
    """The name and shape of each weight that such an encoder has."""
    network = build_network(config, Options(lora_rank=lora_rank))
    return {name: tuple(parameter.shape) for name, parameter in network.named_parameters()}


def random_tensors(config: EncoderConfig) -> dict[str, Tensor]:
    """Fresh weights, drawn as for BERT."""

    def draw(name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2:
            return torch.randn(shape) * 0.02
        return torch.zeros(shape) if name.endswith("bias") else torch.ones(shape)

    return {name: draw(name, shape) for name, shape in shapes(config).items()}
