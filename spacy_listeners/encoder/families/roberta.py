"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT, with positions that start after the padding id."""

from dataclasses import replace

from . import bert

FAMILY = replace(
    bert.FAMILY,
    model_types=("roberta", "xlm-roberta", "camembert"),
    derive=lambda hf: {"first_position": hf.get("pad_token_id", 1) + 1},
    prefix="roberta.",
)
