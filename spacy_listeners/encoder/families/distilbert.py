"""DistilBERT: BERT under other names, without type embeddings."""

from . import bert
from .family import Family

LAYER = "transformer.layer.{}"

FAMILY = Family(
    model_types=("distilbert",),
    keys={
        "width": "dim",
        "intermediate_width": "hidden_dim",
        "n_layers": "n_layers",
        "n_heads": "n_heads",
        "n_pieces": "vocab_size",
        "n_positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 512,
        "activation": "gelu",
        "dropout": 0.1,
        "attention_dropout": 0.1,
    },
    prefix="distilbert.",
    names={
        **bert.EMBEDDINGS,
        "layers.{}.mha.input": tuple(f"{LAYER}.attention.{part}_lin" for part in "qkv"),
        "layers.{}.mha.output": (f"{LAYER}.attention.out_lin",),
        "layers.{}.attn_residual_layer_norm": (f"{LAYER}.sa_layer_norm",),
        "layers.{}.ffn.intermediate": (f"{LAYER}.ffn.lin1",),
        "layers.{}.ffn.output": (f"{LAYER}.ffn.lin2",),
        "layers.{}.ffn_residual_layer_norm": (f"{LAYER}.output_layer_norm",),
    },
)
