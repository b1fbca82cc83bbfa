"""ALBERT: BERT, with narrow embeddings and layers that share their weights."""

from collections.abc import Mapping
from typing import Any

from . import bert
from .family import Family


def read_config(hf: Mapping[str, Any]) -> dict[str, Any]:
    bert.require(hf, inner_group_num=1)
    defaults = {
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    return {
        **bert.read_config({**defaults, **hf}),
        "embedding_width": hf.get("embedding_size", 128),
        "n_groups": hf.get("num_hidden_groups", 1),
    }


_LAYER = "encoder.albert_layer_groups.{}.albert_layers.0"

FAMILY = Family(
    read_config=read_config,
    prefix="albert.",
    modules={
        **bert.EMBEDDINGS,
        "embeddings.projection": ("encoder.embedding_hidden_mapping_in",),
        "layers.{}.mha.input": tuple(
            f"{_LAYER}.attention.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{_LAYER}.attention.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{_LAYER}.attention.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{_LAYER}.ffn",),
        "layers.{}.ffn.output": (f"{_LAYER}.ffn_output",),
        "layers.{}.ffn_residual_layer_norm": (f"{_LAYER}.full_layer_layer_norm",),
    },
)
