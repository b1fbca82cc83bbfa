"""Keeping spaCy's heads from learning from a text that nobody annotated for them.

A `textcat` would learn that it has no category, and a `senter` that its first token starts a
sentence, as in every `Doc`. Spans have no missing value, so the corpus reader marks each document.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from spacy.language import Language
from spacy.pipeline import SentenceRecognizer, SpanCategorizer, SpanFinder, TextCategorizer
from spacy.tokens import Doc
from spacy.training import Example

from .layers.find import listeners_of

SPAN_KEYS = "spacy-listeners.span_keys"
"""A key of a gold document's `user_data`: the span groups that its file is annotated for."""


@contextmanager
def sparing_span_heads(nlp: Language) -> Iterator[None]:
    """Within the block, such a head's `update` gets only the examples that are annotated for it."""
    tests = {
        pipe: test
        for _, pipe in nlp.pipeline
        if (test := _test(pipe)) and "update" not in vars(pipe)
    }
    for head, test in tests.items():
        vars(head)["update"] = partial(_update, head, test)
    try:
        yield
    finally:
        for head in tests:
            del vars(head)["update"]


def _test(head: Any) -> Callable[[Doc], bool] | None:
    """A function that says whether a gold document is annotated for the head, if that needs one."""
    if isinstance(head, SpanCategorizer | SpanFinder):
        key = head.cfg["spans_key"]
        return lambda gold: key in gold.user_data.get(SPAN_KEYS, [key])
    if isinstance(head, TextCategorizer) and listeners_of(head):
        return lambda gold: bool(gold.cats)
    if isinstance(head, SentenceRecognizer) and listeners_of(head):
        return lambda gold: len(gold) > 1 and gold.has_annotation("SENT_START")
    return None


def _update(head: Any, test: Callable, examples: Iterable[Example], **options: Any) -> Any:
    options["losses"].setdefault(head.name, 0.0)  # spaCy's logger needs one for each head.
    meant = [each for each in examples if test(each.reference)]
    return type(head).update(head, meant, **options) if meant else options["losses"]
