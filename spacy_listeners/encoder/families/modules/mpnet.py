"""MPNet's embeddings, which hold the attention bias of all layers."""

import math

import torch
from torch import Tensor, nn

from ...config import EncoderConfig
from ...modules import blocks


class DistanceBias(nn.Embedding):
    """Each direction has 16 buckets: 8 for single distances, and 8 that widen up to 128."""

    def forward(self, positions: Tensor) -> Tensor:
        offsets = positions - positions[:, None]
        distances = offsets.abs()
        far = 8 + ((distances.clamp(8) / 8).log() / math.log(16) * 8).long().clamp_max(7)
        buckets = torch.where(distances < 8, distances, far) + 16 * (offsets > 0)
        return super().forward(buckets).permute(2, 0, 1).contiguous()


def embeddings(config: EncoderConfig) -> nn.Module:
    module = blocks.embeddings(config)
    module.attention_bias = DistanceBias(32, config.n_heads)
    return module
