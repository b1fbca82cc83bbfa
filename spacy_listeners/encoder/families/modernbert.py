"""ModernBERT: norms before each block, rotary positions, gates, and mostly local attention."""

from collections.abc import Mapping
from typing import Any

from ...errors import check_number
from . import bert
from .family import Family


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


FAMILY = Family(
    model_types=("modernbert",),
    keys={
        **bert.SIZES,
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
    modules="modernbert",
)
