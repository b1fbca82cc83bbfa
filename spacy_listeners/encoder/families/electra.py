"""ELECTRA: BERT, with embeddings that may be narrower than the layers."""

from dataclasses import replace

from .bert import FAMILY as BERT

FAMILY = replace(
    BERT,
    model_types=("electra",),
    keys={**BERT.keys, "embedding_width": "embedding_size"},
    defaults={**BERT.defaults, "embedding_size": 128},
    prefix="electra.",
    names={**BERT.names, "embeddings.projection": ("embeddings_project",)},
)
