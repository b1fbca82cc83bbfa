"""The learned tokenizer's entry point. spaCy may import this for any pipeline, so it is light."""

from collections.abc import Callable
from typing import Any

import spacy
from spacy.language import Language

LEARNED = {"@tokenizers": "spacy-listeners.LearnedTokenizer.v1"}
"""The `[nlp.tokenizer]` block of a pipeline with the learned tokenizer."""


def make_learned_tokenizer() -> Callable[[Language], Any]:
    """A tokenizer that learns its corpus's words when the pipeline is initialized."""
    from .tokenizer import LearnedTokenizer

    return lambda nlp: LearnedTokenizer(nlp.vocab)


def blank(lang: str, without_rules: bool = False) -> Language:
    """Like `spacy.blank`, but no language needs another package for its tokenizer.

    Where spaCy has no rules of its own, as for Thai, or with `without_rules`, the pipeline gets a
    learned tokenizer that has not learned yet.
    """
    tokenizer = spacy.util.get_lang_class(lang).default_config["nlp"]["tokenizer"]
    has_rules = tokenizer["@tokenizers"] == "spacy.Tokenizer.v1" and not without_rules
    return spacy.blank(lang, config={} if has_rules else {"nlp": {"tokenizer": LEARNED}})
