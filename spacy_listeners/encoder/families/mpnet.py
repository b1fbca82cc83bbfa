"""MPNet: RoBERTa without type embeddings, and with one learned attention bias for all layers."""

import math

import torch
from torch import Tensor, nn

from ..config import EncoderConfig
from ..modules import blocks
from .bert import FAMILY as BERT
from .bert import LAYER
from .family import Family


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


FAMILY = Family(
    model_types=("mpnet",),
    keys={name: key for name, key in BERT.keys.items() if name != "n_types"},
    defaults=BERT.defaults,
    derive=lambda hf: {"first_position": 2},
    required={"relative_attention_num_buckets": 32},
    prefix="mpnet.",
    names={
        **BERT.names,
        "embeddings.attention_bias": ("encoder.relative_attention_bias",),
        "layers.{}.mha.input": tuple(f"{LAYER}.attention.attn.{part}" for part in "qkv"),
        "layers.{}.mha.output": (f"{LAYER}.attention.attn.o",),
        "layers.{}.attn_residual_layer_norm": (f"{LAYER}.attention.LayerNorm",),
    },
    embeddings=embeddings,
)
