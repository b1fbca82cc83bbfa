"""BERT, which most other families here are variations of."""

from .family import Family

SIZES = {
    "width": "hidden_size",
    "intermediate_width": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_pieces": "vocab_size",
    "n_positions": "max_position_embeddings",
}
EMBEDDINGS = {
    "embeddings.piece_embeddings": ("embeddings.word_embeddings",),
    "embeddings.type_embeddings": ("embeddings.token_type_embeddings",),
    "embeddings.position_embeddings": ("embeddings.position_embeddings",),
    "embeddings.embed_output_layer_norm": ("embeddings.LayerNorm",),
}
LAYER = "encoder.layer.{}"

FAMILY = Family(
    model_types=("bert",),
    keys={
        **SIZES,
        "n_types": "type_vocab_size",
        "activation": "hidden_act",
        "layer_norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    defaults={
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
    },
    required={"position_embedding_type": "absolute", "is_decoder": False},
    prefix="bert.",
    names={
        **EMBEDDINGS,
        "layers.{}.mha.input": tuple(
            f"{LAYER}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{LAYER}.attention.output.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{LAYER}.attention.output.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{LAYER}.intermediate.dense",),
        "layers.{}.ffn.output": (f"{LAYER}.output.dense",),
        "layers.{}.ffn_residual_layer_norm": (f"{LAYER}.output.LayerNorm",),
    },
)
