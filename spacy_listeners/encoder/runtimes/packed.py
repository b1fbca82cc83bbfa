"""The packed backend: a family's layers on windows that lie end to end, with no padding."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..config import EncoderConfig
from ..families import get_family
from ..modules.attention import Packing
from ..modules.dropout import drawing_for
from ..modules.network import Network, SkipInit, in_training
from ..modules.rows import fill


class PackedNetwork(Network):
    """The embeddings and layers of one of the package's own families.

    checkpointing: Keep only each layer's input in training, and compute the rest again.
    """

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
            positions = packing.positions[: len(ids)] + config.first_position
            # ALBERT's projection stays in fp32: in bf16, its unfilled rows would reach oneDNN.
            with torch.autocast(ids.device.type, enabled=False) if self.training else nullcontext():
                states = self.embeddings(ids[None], positions=positions[None]).squeeze(0)
            yield states
        hidden = fill(states, packing.n_rows)[None]
        for i in range(max(start, 0), config.n_layers):
            layer = self.layers[i * config.n_groups // config.n_layers]
            if not layer.training:
                hidden, _ = layer(hidden, packing)
            elif self.checkpointing:
                hidden = checkpoint(_train, layer, hidden, packing, use_reentrant=False)
            else:
                hidden = _train(layer, hidden, packing)
            yield hidden[0, : packing.n_pieces]


def _train(layer: nn.Module, hidden: Tensor, packing: Packing) -> Tensor:
    """Run one layer with dropout, on `[1, rows, width]`."""
    with in_training(layer), drawing_for(packing.n_pieces):
        return layer(hidden, packing)[0]
