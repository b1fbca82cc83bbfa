"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT, with positions that start after the padding id."""

from collections.abc import Mapping
from typing import Any

from . import bert
from .family import Family


def read_config(hf: Mapping[str, Any]) -> dict[str, Any]:
    return {**bert.read_config(hf), "first_position": hf.get("pad_token_id", 1) + 1}


FAMILY = Family(read_config=read_config, prefix="roberta.", modules=bert.FAMILY.modules)
