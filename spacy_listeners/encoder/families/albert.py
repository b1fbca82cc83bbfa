"""ALBERT: BERT, with narrow embeddings and layers that share their weights."""

from . import bert
from .family import Family

LAYER = "encoder.albert_layer_groups.{}.albert_layers.0"

FAMILY = Family(
    model_types=("albert",),
    keys={**bert.FAMILY.keys, "embedding_width": "embedding_size", "n_groups": "num_hidden_groups"},
    defaults={
        **bert.FAMILY.defaults,
        "embedding_size": 128,
        "num_hidden_groups": 1,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    required={**bert.FAMILY.required, "inner_group_num": 1},
    prefix="albert.",
    names={
        **bert.EMBEDDINGS,
        "embeddings.projection": ("encoder.embedding_hidden_mapping_in",),
        "layers.{}.mha.input": tuple(
            f"{LAYER}.attention.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{LAYER}.attention.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{LAYER}.attention.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{LAYER}.ffn",),
        "layers.{}.ffn.output": (f"{LAYER}.ffn_output",),
        "layers.{}.ffn_residual_layer_norm": (f"{LAYER}.full_layer_layer_norm",),
    },
    modules="albert",
)
