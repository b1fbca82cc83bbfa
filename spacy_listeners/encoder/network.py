"""The transformer, assembled from curated-transformers layers."""

from collections.abc import Iterator, Sequence

import torch
from curated_transformers import layers as curated
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from ..errors import ListenersError
from .attention import PackedAttention, Packing, StackedQkv
from .config import EncoderConfig
from .dense import Dense
from .dropout import Dropout
from .kernels import Activation
from .options import Options

ACTIVATIONS: dict[str, Activation] = {
    "gelu": ("gelu", "none"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_fast": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


class _SkipInit(TorchFunctionMode):
    """Drawing random values, even on the meta device, makes torch import its compiler."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **(kwargs or {}))


class Network(nn.Module):
    """Built without memory: its parameters have shapes only, until weights are put in."""

    def __init__(self, config: EncoderConfig, options: Options) -> None:
        super().__init__()
        if config.activation not in ACTIVATIONS:
            raise ListenersError(
                f"The activation {config.activation!r} is not supported. "
                f"Choose a checkpoint with one of: {', '.join(ACTIVATIONS)}."
            )
        self.config = config
        self.checkpointing = options.gradient_checkpointing
        dropout = options.dropout
        hidden = config.dropout if dropout is None else dropout
        attention = config.attention_dropout if dropout is None else dropout
        with torch.device("meta"), _SkipInit():
            self.embeddings = _embeddings(config, hidden)
            self.layers = nn.ModuleList(
                _layer(config, hidden, attention, options.lora_rank) for _ in range(config.n_groups)
            )
        self.eval()

    def forward(self, ids: Tensor, lengths: Sequence[int]) -> Iterator[Tensor]:
        """Yield the embeddings and then each layer's output, all `[pieces, width]`.

        `ids` holds windows of the given lengths, end to end.
        """
        config = self.config
        positions = torch.cat([torch.arange(n) for n in lengths]) + config.first_position
        packing = Packing(lengths, ids.device)
        hidden = self.embeddings(ids[None], positions=positions[None].to(ids.device))
        yield hidden.squeeze(0)
        for layer in self.layers:
            for _ in range(config.n_layers // config.n_groups):
                if self.training and self.checkpointing:
                    hidden = checkpoint(_in_training, layer, hidden, packing, use_reentrant=False)
                else:
                    hidden, _ = layer(hidden, packing)
                yield hidden.squeeze(0)


def _in_training(layer: nn.Module, hidden: Tensor, packing: Packing) -> Tensor:
    """The backward pass runs this again, perhaps after a prediction has changed the mode."""
    mode = layer.training
    try:
        return layer.train()(hidden, packing)[0]
    finally:
        layer.train(mode)


def shapes(config: EncoderConfig, lora_rank: int | None = None) -> dict[str, tuple[int, ...]]:
    network = Network(config, Options(lora_rank=lora_rank))
    return {name: tuple(parameter.shape) for name, parameter in network.named_parameters()}


def random_tensors(config: EncoderConfig) -> dict[str, Tensor]:
    """Fresh weights, drawn as for BERT."""

    def draw(name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2:
            return torch.randn(shape) * 0.02
        return torch.zeros(shape) if name.endswith("bias") else torch.ones(shape)

    return {name: draw(name, shape) for name, shape in shapes(config).items()}


def _embeddings(config: EncoderConfig, dropout: float) -> nn.Module:
    embeddings = curated.TransformerEmbeddings(
        dropouts=curated.EmbeddingDropouts(embed_output_dropout=Dropout(dropout)),
        embedding_width=config.embedding_width,
        hidden_width=config.width,
        layer_norms=curated.EmbeddingLayerNorms(
            embed_output_layer_norm=nn.LayerNorm(config.embedding_width, config.layer_norm_eps)
        ),
        n_pieces=config.n_pieces,
        n_positions=config.n_positions,
        n_types=config.n_types,
    )
    embeddings.piece_embeddings.sparse = True  # Or each pack would fill a whole table with zeros.
    if config.family == "albert":  # It projects even between equal widths.
        embeddings.projection = nn.Linear(config.embedding_width, config.width)
    return embeddings


def _layer(
    config: EncoderConfig, dropout: float, attention_dropout: float, rank: int | None
) -> nn.Module:
    layer = curated.EncoderLayer(
        attention_layer=curated.SelfAttention(
            attention_heads=curated.AttentionHeads.uniform(config.n_heads, StackedQkv()),
            attention_scorer=PackedAttention(attention_dropout),
            hidden_width=config.width,
            qkv_mode=curated.QkvMode.MERGED_SPLIT_AFTER,
            use_bias=True,
        ),
        feed_forward_layer=curated.PointwiseFeedForward(
            activation=nn.Identity(),
            hidden_width=config.width,
            intermediate_width=config.intermediate_width,
            use_bias=True,
            use_gate=False,
        ),
        dropouts=curated.TransformerDropouts(
            attn_output_dropout=Dropout(dropout), ffn_output_dropout=Dropout(dropout)
        ),
        layer_norms=curated.TransformerLayerNorms(
            attn_residual_layer_norm=nn.LayerNorm(config.width, config.layer_norm_eps),
            ffn_residual_layer_norm=nn.LayerNorm(config.width, config.layer_norm_eps),
        ),
        use_parallel_attention=False,
    )
    layer.mha.input = Dense(layer.mha.input, rank)
    layer.mha.output = Dense(layer.mha.output, rank)
    layer.ffn.intermediate = Dense(layer.ffn.intermediate, rank, ACTIVATIONS[config.activation])
    layer.ffn.output = Dense(layer.ffn.output, rank)
    return layer
