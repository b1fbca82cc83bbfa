"""The embeddings and layers of the built-in families, made of curated-transformers' parts."""

from collections.abc import Callable

from curated_transformers import layers as curated
from curated_transformers.layers import EncoderLayer
from torch import Tensor, nn

from ...compat.forks import cached_property
from ...errors import ListenersError
from ..config import EncoderConfig
from ..shapes import MPNET_BUCKETS, attention_of, distance_buckets
from .attention import PackedAttention, Packing, StackedQkv
from .dense import Projection
from .dropout import Dropout
from .kernels import Activation, activate
from .rows import to_device

ACTIVATIONS: dict[str, Activation] = {
    "gelu": ("gelu", "none"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_fast": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


def get_activation(config: EncoderConfig) -> Activation:
    """The checkpoint's activation function, under the name that the kernels know."""
    if config.activation not in ACTIVATIONS:
        raise ListenersError(
            f"The activation {config.activation!r} is not supported. "
            f"Choose a checkpoint with one of: {', '.join(ACTIVATIONS)}."
        )
    return ACTIVATIONS[config.activation]


class PackedLayer(EncoderLayer):
    """Maps `[1, rows, width]` to the same shape. The second result is always `None`.

    Prediction computes exactly what `EncoderLayer` does, but calls the parts directly. For one
    sentence, going through torch's nested modules takes about a tenth of the time.
    """

    @cached_property
    def _parts(self) -> tuple[Callable[..., Tensor], ...]:
        attention = self.mha.input, self.mha.attention_scorer, self.mha.output
        feed_forward = self.ffn.intermediate, self.ffn.activation, self.ffn.output
        modules = (
            *(self.attn_input_layer_norm, *attention, self.attn_residual_layer_norm),
            *(self.ffn_input_layer_norm, *feed_forward, self.ffn_residual_layer_norm),
        )
        return tuple(module.forward for module in modules)

    def forward(self, input: Tensor, attention_mask: Packing) -> tuple[Tensor, None]:
        if self.training:
            return super().forward(input, attention_mask)
        norm_before, project, attend, output, norm_after = self._parts[:5]
        stacked = project(norm_before(input)).view(1, input.shape[1], 3, -1, self.mha.head_width)
        query, key, value = stacked.permute(2, 0, 3, 1, 4).unbind()
        attended = attend(
            query=query, key=key, value=value, attention_mask=attention_mask, use_causal_mask=False
        )
        hidden = norm_after(input + output(attended.transpose(1, 2).flatten(2)))
        norm_before, widen, gate, output, norm_after = self._parts[5:]
        return norm_after(hidden + output(gate(widen(norm_before(hidden))))), None


def embeddings(config: EncoderConfig) -> curated.TransformerEmbeddings:
    """The module that maps piece ids and positions, `[1, pieces]`, to `[1, pieces, width]`."""
    is_modern = config.family == "modernbert"
    dropout = config.hf.get("embedding_dropout", 0.0) if is_modern else config.dropout
    norm = _norm(config, config.embedding_width)
    module = curated.TransformerEmbeddings(
        dropouts=curated.EmbeddingDropouts(embed_output_dropout=Dropout(dropout)),
        embedding_width=config.embedding_width,
        hidden_width=config.width,
        layer_norms=curated.EmbeddingLayerNorms(embed_output_layer_norm=norm),
        n_pieces=config.n_pieces,
        n_positions=None if is_modern else config.n_positions,
        n_types=config.n_types or None,
    )
    module.piece_embeddings.sparse = True  # A dense gradient would be a whole table for each pack.
    if config.family == "albert":  # ALBERT projects even between equal widths.
        module.projection = nn.Linear(config.embedding_width, config.width)
    if config.family == "mpnet":
        module.attention_bias = DistanceBias(MPNET_BUCKETS, config.n_heads)
    return module


class DistanceBias(nn.Embedding):
    """MPNet's attention bias. Maps positions `[pieces]` to `[heads, queries, keys]`."""

    def forward(self, positions: Tensor) -> Tensor:
        buckets = to_device(distance_buckets(len(positions)), positions.device)
        offsets = positions - positions[:, None] + len(positions) - 1
        return super().forward(buckets[offsets]).permute(2, 0, 1).contiguous()


def layer(config: EncoderConfig, i: int) -> nn.Module:
    """Layer `i`. All families but ModernBERT normalize after each residual sum, as BERT does."""
    if config.family == "modernbert":
        return _modernbert_layer(config, i)
    norms = curated.TransformerLayerNorms(
        attn_residual_layer_norm=_norm(config), ffn_residual_layer_norm=_norm(config)
    )
    return _assemble(config, PackedAttention(config.attention_dropout), norms, bias=True)


def _modernbert_layer(config: EncoderConfig, i: int) -> nn.Module:
    norms = curated.TransformerLayerNorms(
        attn_input_layer_norm=_norm(config) if i else nn.Identity(),
        ffn_input_layer_norm=_norm(config),
        ffn_residual_layer_norm=_norm(config) if i == config.n_layers - 1 else nn.Identity(),
    )
    attention = PackedAttention(config.attention_dropout, *attention_of(config, i))
    module = _assemble(config, attention, norms, bias=False)
    module.ffn.intermediate = Projection(config.width, 2 * config.intermediate_width, bias=False)
    module.ffn.activation = Gate(config)
    module.attn_output_dropout = Dropout(config.attention_dropout)
    module.ffn_output_dropout = nn.Identity()  # `mlp_dropout` applies within the gate.
    for dense in module.modules():
        if isinstance(dense, Projection):
            dense.plain_fp32 = True  # With its large activations, oneDNN's error would pass 1e-4.
    return module


class Gate(nn.Module):
    """From `[pieces, 2 * width]` to `[pieces, width]`: one half, activated, scales the other."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.activation = get_activation(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = x.chunk(2, -1)
        return self.dropout(activate(x.contiguous(), self.activation) * gate)


def _norm(config: EncoderConfig, width: int | None = None) -> nn.Module:
    has_bias = config.family != "modernbert" or config.hf["norm_bias"]
    return nn.LayerNorm(width or config.width, config.layer_norm_eps, bias=has_bias)


def _assemble(
    config: EncoderConfig,
    attention: PackedAttention,
    norms: curated.TransformerLayerNorms,
    *,
    bias: bool,
) -> PackedLayer:
    """A layer with this attention and these norms, whose linear layers are `Projection`."""
    width, inner = config.width, config.intermediate_width
    module = PackedLayer(
        attention_layer=curated.SelfAttention(
            attention_heads=curated.AttentionHeads.uniform(config.n_heads, StackedQkv()),
            attention_scorer=attention,
            hidden_width=width,
            qkv_mode=curated.QkvMode.MERGED_SPLIT_AFTER,
            use_bias=bias,
        ),
        feed_forward_layer=curated.PointwiseFeedForward(
            activation=nn.Identity(),
            hidden_width=width,
            intermediate_width=inner,
            use_bias=bias,
            use_gate=False,
        ),
        dropouts=curated.TransformerDropouts(
            attn_output_dropout=Dropout(config.dropout), ffn_output_dropout=Dropout(config.dropout)
        ),
        layer_norms=norms,
        use_parallel_attention=False,
    )
    module.mha.input = Projection(width, 3 * width, bias)
    module.mha.output = Projection(width, width, bias)
    module.ffn.intermediate = Projection(width, inner, bias, get_activation(config))
    module.ffn.output = Projection(inner, width, bias)
    return module
