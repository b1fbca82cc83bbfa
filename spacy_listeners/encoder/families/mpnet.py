"""MPNet: RoBERTa without type embeddings, and with one learned attention bias for all layers."""

from .bert import FAMILY as BERT
from .bert import LAYER
from .family import Family

FAMILY = Family(
    model_types=("mpnet",),
    keys={name: key for name, key in BERT.keys.items() if name != "n_types"},
    defaults=BERT.defaults,
    derive=lambda hf: {"first_position": 2},
    required={"relative_attention_num_buckets": 32},
    prefix="mpnet.",
    names={
        **BERT.names,
        "embeddings.attention_bias": ("encoder.relative_attention_bias",),
        "layers.{}.mha.input": tuple(f"{LAYER}.attention.attn.{part}" for part in "qkv"),
        "layers.{}.mha.output": (f"{LAYER}.attention.attn.o",),
        "layers.{}.attn_residual_layer_norm": (f"{LAYER}.attention.LayerNorm",),
    },
    modules="mpnet",
)
