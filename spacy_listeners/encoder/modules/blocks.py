"""The embeddings and layers of the built-in families. Their names are those in saved files."""

from typing import Any

import torch
from torch import Tensor, nn

from ...errors import ListenersError
from ..config import EncoderConfig
from ..pieces.cues import FIRST_BIT, N_CUES, PIECE_MASK
from ..shapes import MPNET_BUCKETS, attention_of, distance_buckets
from .attention import PackedAttention, Packing
from .dense import Projection
from .dropout import dropout
from .kernels import NO_ACTIVATION, Activation, activate
from .rows import to_device

ACTIVATIONS: dict[str, Activation] = {
    "gelu": ("gelu", "none"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_fast": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


class Embeddings(nn.Module):
    """Maps piece ids and their positions, both `[pieces]`, to `[pieces, width]`."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, is_modern = config.embedding_width, config.family == "modernbert"
        self.rate = config.hf.get("embedding_dropout", 0.0) if is_modern else config.dropout
        # A dense gradient would be as large as the table, for each pack.
        self.piece_embeddings = nn.Embedding(config.n_pieces, width, sparse=True)
        self.type_embeddings = nn.Embedding(config.n_types, width) if config.n_types else None
        self.cue_embeddings = nn.Embedding(N_CUES, width) if config.has_cues else None
        self.position_embeddings = None if is_modern else nn.Embedding(config.n_positions, width)
        projects = width != config.width or config.family == "albert"
        self.projection = nn.Linear(width, config.width) if projects else nn.Identity()
        self.embed_output_layer_norm = _norm(config, width)
        is_mpnet = config.family == "mpnet"
        self.attention_bias = nn.Embedding(MPNET_BUCKETS, config.n_heads) if is_mpnet else None

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = self.piece_embeddings(ids & PIECE_MASK)
        if self.cue_embeddings:
            bits = ids[:, None] >> torch.arange(FIRST_BIT, FIRST_BIT + N_CUES, device=ids.device)
            x = x + (bits & 1).to(x.dtype) @ self.cue_embeddings.weight
        if self.type_embeddings:
            x = x + self.type_embeddings(torch.zeros_like(ids))
        if self.position_embeddings:
            x = x + self.position_embeddings(positions)
        x = self.embed_output_layer_norm(x)
        return self.projection(dropout(x, self.rate * self.training, len(ids)))

    def distance_bias(self, length: int, device: torch.device) -> Tensor | None:
        """What MPNet adds to every layer's attention scores, `[heads, length, length]`."""
        if not self.attention_bias:
            return None
        buckets = to_device(distance_buckets(length), device)
        places = torch.arange(length, device=device)
        bias = self.attention_bias(buckets[places - places[:, None] + length - 1])
        return bias.permute(2, 0, 1).contiguous()


class PackedLayer(nn.Module):
    """Layer `i`, which maps `[rows, width]` to the same shape.

    ModernBERT normalizes the input of each half, and has a gate. The other families normalize after
    each residual sum, as BERT does.
    """

    def __init__(self, config: EncoderConfig, i: int) -> None:
        super().__init__()
        if config.activation not in ACTIVATIONS:
            raise ListenersError(
                f"The activation {config.activation!r} is not supported. "
                f"Choose a checkpoint with one of: {', '.join(ACTIVATIONS)}."
            )
        self.config, self.activation = config, ACTIVATIONS[config.activation]
        self.is_modern = modern = config.family == "modernbert"
        width, inner = config.width, config.intermediate_width
        self.mha = PackedAttention(config, *attention_of(config, i) if modern else ())
        self.ffn: Any = nn.ModuleDict()
        widening = (2 * inner, False, NO_ACTIVATION) if modern else (inner, True, self.activation)
        self.ffn.intermediate = Projection(width, *widening)
        self.ffn.output = Projection(inner, width, not modern)
        for each in (self.mha.input, self.mha.output, self.ffn.intermediate, self.ffn.output):
            each.plain_fp32 = modern  # With ModernBERT's large values, oneDNN errs by over 1e-4.

        def norm_if(condition: bool) -> nn.Module:
            return _norm(config, width) if condition else nn.Identity()

        self.attn_input_layer_norm = norm_if(modern and i > 0)
        self.attn_residual_layer_norm = norm_if(not modern)
        self.ffn_input_layer_norm = norm_if(modern)
        self.ffn_residual_layer_norm = norm_if(not modern or i == config.n_layers - 1)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        def drop(x: Tensor, rate: float = self.config.dropout) -> Tensor:
            return dropout(x, rate * self.training, packing.n_pieces)

        if self.is_modern:
            x = x + drop(self.mha(self.attn_input_layer_norm(x), packing), self.mha.dropout)
            wide, gate = self.ffn.intermediate(self.ffn_input_layer_norm(x)).chunk(2, -1)
            y = self.ffn.output(drop(activate(wide.contiguous(), self.activation) * gate))
        else:
            x = self.attn_residual_layer_norm(x + drop(self.mha(x, packing)))
            y = drop(self.ffn.output(self.ffn.intermediate(x)))
        return self.ffn_residual_layer_norm(x + y)


def _norm(config: EncoderConfig, width: int) -> nn.Module:
    has_bias = config.family != "modernbert" or config.hf["norm_bias"]
    return nn.LayerNorm(width, config.layer_norm_eps, bias=has_bias)
