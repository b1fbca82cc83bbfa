"""The parts that families are assembled from, on curated-transformers layers."""

from curated_transformers import layers as curated
from torch import nn

from ...errors import ListenersError
from ..config import EncoderConfig
from .attention import PackedAttention, StackedQkv
from .dense import Dense
from .dropout import Dropout
from .kernels import Activation
from .layer import Layer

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


def embeddings(config: EncoderConfig) -> curated.TransformerEmbeddings:
    """The module that maps piece ids and positions, `[1, pieces]`, to `[1, pieces, width]`.

    A family may add `attention_bias` to it, which maps positions to `[heads, queries, keys]`.
    """
    module = curated.TransformerEmbeddings(
        dropouts=curated.EmbeddingDropouts(embed_output_dropout=Dropout(config.dropout)),
        embedding_width=config.embedding_width,
        hidden_width=config.width,
        layer_norms=curated.EmbeddingLayerNorms(
            embed_output_layer_norm=nn.LayerNorm(config.embedding_width, config.layer_norm_eps)
        ),
        n_pieces=config.n_pieces,
        n_positions=config.n_positions,
        n_types=config.n_types or None,
    )
    module.piece_embeddings.sparse = True  # Or each pack would fill a whole table with zeros.
    return module


def post_norm_layer(config: EncoderConfig, i: int) -> nn.Module:
    """Layer `i` of a model that, like BERT, normalizes after each residual sum."""
    norms = curated.TransformerLayerNorms(
        attn_residual_layer_norm=nn.LayerNorm(config.width, config.layer_norm_eps),
        ffn_residual_layer_norm=nn.LayerNorm(config.width, config.layer_norm_eps),
    )
    return layer(config, PackedAttention(config.attention_dropout), norms, bias=True)


def layer(
    config: EncoderConfig,
    attention: PackedAttention,
    norms: curated.TransformerLayerNorms,
    *,
    bias: bool,
) -> Layer:
    """A layer with this attention and these norms, whose linear layers are `Dense`."""
    width, inner = config.width, config.intermediate_width
    module = Layer(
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
    module.mha.input = Dense(width, 3 * width, bias)
    module.mha.output = Dense(width, width, bias)
    module.ffn.intermediate = Dense(width, inner, bias, get_activation(config))
    module.ffn.output = Dense(inner, width, bias)
    return module
