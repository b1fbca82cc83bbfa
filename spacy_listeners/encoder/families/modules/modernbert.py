"""ModernBERT's embeddings and layers."""

from curated_transformers.layers import TransformerLayerNorms
from torch import Tensor, nn

from ...config import EncoderConfig
from ...modules import blocks
from ...modules.attention import PackedAttention
from ...modules.dense import Dense
from ...modules.dropout import Dropout
from ...modules.kernels import activate
from ...shapes import attention_of


class Gate(nn.Module):
    """From `[pieces, 2 * width]` to `[pieces, width]`: one half, activated, scales the other."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.activation = blocks.get_activation(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = x.chunk(2, -1)
        return self.dropout(activate(x.contiguous(), self.activation) * gate)


def norm(config: EncoderConfig) -> nn.Module:
    return nn.LayerNorm(config.width, config.layer_norm_eps, bias=config.hf["norm_bias"])


def embeddings(config: EncoderConfig) -> nn.Module:
    module = blocks.embeddings(config)
    module.position_embeddings = None
    module.embed_output_layer_norm = norm(config)
    module.embed_output_dropout = Dropout(config.hf.get("embedding_dropout", 0.0))
    return module


def layer(config: EncoderConfig, i: int) -> nn.Module:
    norms = TransformerLayerNorms(
        attn_input_layer_norm=norm(config) if i else nn.Identity(),
        ffn_input_layer_norm=norm(config),
        ffn_residual_layer_norm=norm(config) if i == config.n_layers - 1 else nn.Identity(),
    )
    attention = PackedAttention(config.attention_dropout, *attention_of(config, i))
    module = blocks.layer(config, attention, norms, bias=False)
    module.ffn.intermediate = Dense(config.width, 2 * config.intermediate_width, bias=False)
    module.ffn.activation = Gate(config)
    module.attn_output_dropout = Dropout(config.attention_dropout)
    module.ffn_output_dropout = nn.Identity()  # `mlp_dropout` applies within the gate.
    for dense in module.modules():
        if isinstance(dense, Dense):
            dense.plain_fp32 = True  # Its activations are large, and rounding would pass 1e-4.
    return module
