"""`span._.score`: the probability of an entity, or `None` if no model gave it one.

A score lies in `doc.user_data` under the entity's character offsets, as any extension's value does,
so it survives retokenizing and travels with the `Doc`. Its label lies beside it, so that it doesn't
pass to another entity at the same offsets.
"""

from collections.abc import Collection
from itertools import chain

from spacy.tokens import Doc, Span

EXTENSION = "._."
"""What spaCy starts the key of an extension's value with."""
SCORE, LABEL = "score", "score_label"


def get_score(span: Span) -> float | None:
    data, place = _data(span.doc), (span.start_char, span.end_char)
    label = _label(span)
    is_own = data.get((EXTENSION, LABEL, *place), label) == label
    return data.get((EXTENSION, SCORE, *place)) if is_own else None


def set_score(span: Span, score: float | None) -> None:
    store_score(span.doc, span.start_char, span.end_char, _label(span), score)


def store_score(doc: Doc, start_char: int, end_char: int, label: str, score: float | None) -> None:
    _data(doc)[EXTENSION, SCORE, start_char, end_char] = score
    _data(doc)[EXTENSION, LABEL, start_char, end_char] = label


def drop_overruled(doc: Doc, labels: Collection[str]) -> None:
    """Forget the scores for these labels that no entity and no span in a group has any more.

    `Doc.to_json` would write them, without their labels.
    """
    spans = chain(doc.ents, *doc.spans.values())
    kept = {(span.start_char, span.end_char, span.label_) for span in spans}
    for key, label in list(_data(doc).items()):
        is_ours = isinstance(key, tuple) and key[:2] == (EXTENSION, LABEL) and label in labels
        if is_ours and (*key[2:], label) not in kept:
            del _data(doc)[key]
            _data(doc).pop((EXTENSION, SCORE, *key[2:]), None)


def _data(doc: Doc) -> dict:
    """spaCy's type stubs allow only strings as keys."""
    return doc.user_data


def _label(span: Span) -> str:
    """A span without a label, such as `doc[2:4]`, stands for the entity that has its tokens."""
    if span.label or not len(span):
        return span.label_
    doc, end = span.doc, span.end
    goes_on = end < len(doc) and doc[end].ent_iob_ == "I"
    is_entity = "".join(token.ent_iob_ for token in span) == "B".ljust(len(span), "I")
    return span[0].ent_type_ if is_entity and not goes_on else ""


if not Span.has_extension(SCORE):  # A program's own extension of this name reads the same key.
    Span.set_extension(SCORE, getter=get_score, setter=set_score)
