"""ALBERT's embeddings."""

from torch import nn

from ...config import EncoderConfig
from ...modules import blocks


def embeddings(config: EncoderConfig) -> nn.Module:
    module = blocks.embeddings(config)
    module.projection = nn.Linear(config.embedding_width, config.width)  # Even if they are equal.
    return module
