"""Keeping spaCy's span heads from learning that a text which nobody annotated has no spans.

Unlike tags and entities, spans have no missing value. So the corpus reader marks each document.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from spacy.language import Language
from spacy.pipeline import SpanCategorizer, SpanFinder
from spacy.training import Example

SPAN_KEYS = "spacy-listeners.span_keys"
"""A key of a gold document's `user_data`: the span groups that its file is annotated for."""


@contextmanager
def sparing_span_heads(nlp: Language) -> Iterator[None]:
    """Within the block, a span head's `update` gets only the examples that are annotated for it."""
    heads: list[Any] = [
        pipe
        for _, pipe in nlp.pipeline
        if isinstance(pipe, SpanCategorizer | SpanFinder) and "update" not in vars(pipe)
    ]
    for head in heads:
        head.update = partial(_update, head.update, head.cfg["spans_key"])
    try:
        yield
    finally:
        for head in heads:
            del head.update


def _update(update: Callable, key: str, examples: Iterable[Example], **options: Any) -> Any:
    meant = [each for each in examples if key in each.reference.user_data.get(SPAN_KEYS, [key])]
    return update(meant, **options) if meant else options.get("losses") or {}
