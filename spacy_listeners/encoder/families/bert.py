from collections.abc import Mapping
from typing import Any

from ...errors import ListenersError
from .family import Family


def require(hf: Mapping[str, Any], **supported: Any) -> None:
    """Refuse variants of a family that would load, but compute something else."""
    for key, value in supported.items():
        if hf.get(key, value) != value:
            raise ListenersError(
                f"The checkpoint has {key} = {hf[key]!r}, and only {value!r} is supported. "
                "Choose another checkpoint."
            )


def read_config(hf: Mapping[str, Any]) -> dict[str, Any]:
    require(hf, position_embedding_type="absolute", is_decoder=False)
    return {
        "width": hf["hidden_size"],
        "embedding_width": hf["hidden_size"],
        "intermediate_width": hf["intermediate_size"],
        "n_layers": hf["num_hidden_layers"],
        "n_groups": hf["num_hidden_layers"],
        "n_heads": hf["num_attention_heads"],
        "n_pieces": hf["vocab_size"],
        "n_positions": hf.get("max_position_embeddings", 512),
        "n_types": hf.get("type_vocab_size", 2),
        "first_position": 0,
        "activation": hf.get("hidden_act", "gelu"),
        "layer_norm_eps": hf.get("layer_norm_eps", 1e-12),
        "dropout": hf.get("hidden_dropout_prob", 0.1),
        "attention_dropout": hf.get("attention_probs_dropout_prob", 0.1),
    }


EMBEDDINGS = {
    "embeddings.piece_embeddings": ("embeddings.word_embeddings",),
    "embeddings.type_embeddings": ("embeddings.token_type_embeddings",),
    "embeddings.position_embeddings": ("embeddings.position_embeddings",),
    "embeddings.embed_output_layer_norm": ("embeddings.LayerNorm",),
}
_LAYER = "encoder.layer.{}"

FAMILY = Family(
    read_config=read_config,
    prefix="bert.",
    modules={
        **EMBEDDINGS,
        "layers.{}.mha.input": tuple(
            f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{_LAYER}.attention.output.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{_LAYER}.attention.output.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{_LAYER}.intermediate.dense",),
        "layers.{}.ffn.output": (f"{_LAYER}.output.dense",),
        "layers.{}.ffn_residual_layer_norm": (f"{_LAYER}.output.LayerNorm",),
    },
)
