"""The packed backend: a family's layers on windows that lie end to end, with no padding."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..config import EncoderConfig
from ..families import get_family
from ..modules.attention import Packing
from ..modules.network import Network, SkipInit, in_training


class PackedNetwork(Network):
    def __init__(self, config: EncoderConfig, checkpointing: bool) -> None:
        super().__init__()
        self.config = config
        self.checkpointing = checkpointing
        family = get_family(config.family)
        with torch.device("meta"), SkipInit():
            self.embeddings = family.embeddings(config)
            self.layers = nn.ModuleList(family.layer(config, i) for i in range(config.n_groups))

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        config = self.config
        packing = Packing(lengths, ids.device)
        if bias := getattr(self.embeddings, "attention_bias", None):
            packing.bias = bias(torch.arange(packing.longest, device=ids.device))
        if states is None:
            positions = packing.positions + config.first_position
            hidden = self.embeddings(ids[None], positions=positions[None])
            yield hidden.squeeze(0)
        else:
            hidden = states[None]
        for i in range(max(start, 0), config.n_layers):
            layer = self.layers[i * config.n_groups // config.n_layers]
            if self.training and self.checkpointing:
                hidden = checkpoint(_train, layer, hidden, packing, use_reentrant=False)
            else:
                hidden, _ = layer(hidden, packing)
            yield hidden.squeeze(0)


def _train(layer: nn.Module, hidden: Tensor, packing: Packing) -> Tensor:
    with in_training(layer):
        return layer(hidden, packing)[0]
