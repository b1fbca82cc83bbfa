"""ModernBERT: norms before each block, rotary positions, gates, and mostly local attention."""

from collections.abc import Mapping
from typing import Any

from curated_transformers.layers import TransformerLayerNorms
from torch import Tensor, nn

from ...errors import ListenersError, check_int, check_number
from ..config import MAX_SIZES, EncoderConfig
from ..modules import blocks
from ..modules.attention import PackedAttention
from ..modules.dense import Dense
from ..modules.dropout import Dropout
from ..modules.kernels import activate
from .family import Family


class Gate(nn.Module):
    """From `[pieces, 2 * width]` to `[pieces, width]`: one half, activated, scales the other."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.activation = blocks.get_activation(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = x.chunk(2, -1)
        return self.dropout(activate(x.contiguous(), self.activation) * gate)


def complete(hf: Mapping[str, Any]) -> dict[str, Any]:
    """State both rotary bases in `rope_parameters`, as `transformers` does since version 5.

    Before that, they had keys of their own, and a null local base stood for the global one.
    """
    check_number("embedding_dropout", hf["embedding_dropout"], 0, 1)
    full = hf.get("global_rope_theta", 16e4)
    bases = {"full_attention": full, "sliding_attention": hf.get("local_rope_theta", 1e4) or full}
    stated = hf.get("rope_parameters") or {}
    ropes = {
        kind: {"rope_type": "default", "rope_theta": base, **(stated.get(kind) or {})}
        for kind, base in bases.items()
    }
    for rope in ropes.values():
        check_number("rope_theta", rope["rope_theta"], 1, 1e15)
    return {"rope_parameters": ropes}


def norm(config: EncoderConfig) -> nn.Module:
    return nn.LayerNorm(config.width, config.layer_norm_eps, bias=config.hf["norm_bias"])


def embeddings(config: EncoderConfig) -> nn.Module:
    module = blocks.embeddings(config)
    module.position_embeddings = None
    module.embed_output_layer_norm = norm(config)
    module.embed_output_dropout = Dropout(config.hf.get("embedding_dropout", 0.0))
    return module


def attention(config: EncoderConfig, i: int) -> PackedAttention:
    hf = config.hf
    if kinds := hf.get("layer_types"):
        local = kinds[i] == "sliding_attention"
    else:
        local = i % hf.get("global_attn_every_n_layers", 3) != 0
    rope = (hf.get("rope_parameters") or {}).get("sliding_attention" if local else "full_attention")
    if rope is None:  # Pipelines that were saved without `complete` keep what they trained with.
        base = hf.get("local_rope_theta", 1e4) if local else hf.get("global_rope_theta", 16e4)
        rope = {"rope_theta": base}
    if rope.get("rope_type", "default") != "default":
        raise ListenersError(f"The rope_type {rope['rope_type']!r} is not supported. Use default.")
    check_int("local_attention", hf["local_attention"], 1, MAX_SIZES["n_positions"])
    reach = hf["local_attention"] // 2 if local else None
    return PackedAttention(config.attention_dropout, rope["rope_theta"], reach)


def layer(config: EncoderConfig, i: int) -> nn.Module:
    norms = TransformerLayerNorms(
        attn_input_layer_norm=norm(config) if i else nn.Identity(),
        ffn_input_layer_norm=norm(config),
        ffn_residual_layer_norm=norm(config) if i == config.n_layers - 1 else nn.Identity(),
    )
    module = blocks.layer(config, attention(config, i), norms, bias=False)
    module.ffn.intermediate = Dense(config.width, 2 * config.intermediate_width, bias=False)
    module.ffn.activation = Gate(config)
    module.attn_output_dropout = Dropout(config.attention_dropout)
    module.ffn_output_dropout = nn.Identity()  # `mlp_dropout` applies within the gate.
    for dense in module.modules():
        if isinstance(dense, Dense):
            dense.plain_fp32 = True  # Its activations are large, and rounding would pass 1e-4.
    return module


FAMILY = Family(
    model_types=("modernbert",),
    keys={
        "width": "hidden_size",
        "intermediate_width": "intermediate_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "n_pieces": "vocab_size",
        "n_positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        "norm_bias": False,
        "embedding_dropout": 0.0,
        "mlp_dropout": 0.0,
        "attention_dropout": 0.0,
        "local_attention": 128,
        "pad_token_id": None,
    },
    required={"attention_bias": False, "mlp_bias": False, "rope_scaling": None, "is_causal": False},
    complete=complete,
    prefix="model.",
    names={
        "embeddings.piece_embeddings": ("embeddings.tok_embeddings",),
        "embeddings.embed_output_layer_norm": ("embeddings.norm",),
        "layers.{}.attn_input_layer_norm": ("layers.{}.attn_norm",),
        "layers.{}.mha.input": ("layers.{}.attn.Wqkv",),
        "layers.{}.mha.output": ("layers.{}.attn.Wo",),
        "layers.{}.ffn_input_layer_norm": ("layers.{}.mlp_norm",),
        "layers.{}.ffn.intermediate": ("layers.{}.mlp.Wi",),
        "layers.{}.ffn.output": ("layers.{}.mlp.Wo",),
        "layers.{}.ffn_residual_layer_norm": ("final_norm",),
    },
    embeddings=embeddings,
    layer=layer,
)
