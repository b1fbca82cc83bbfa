"""`span._.score` and `token._.dep_score`: the probability of a prediction, or `None`.

A score lies in `doc.user_data` under character offsets, as any extension's value does, so it
travels with the `Doc`. Beside each score lies what was predicted: the entity's label, or a stamp of
the arc. So a score never passes to another entity or arc at the same offsets.
"""

import math
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy
from spacy.attrs import DEP, HEAD, IDX, LENGTH
from spacy.tokens import Doc, Span, Token

EXTENSION = "._."
"""What spaCy starts the key of an extension's value with."""
SCORE, LABEL = "score", "score_label"
DEP_SCORE, ARC = "dep_score", "dep_score_arc"


# Entities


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


def drop_stale_scores(doc: Doc, labels: Collection[str]) -> None:
    """Drop the scores for these labels whose entity or span is gone."""
    data, spans = _data(doc), chain(doc.ents, *doc.spans.values())
    kept = {(span.start_char, span.end_char, span.label_) for span in spans}
    for key in _keys(doc, LABEL):
        if data[key] in labels and (*key[2:], data[key]) not in kept:
            del data[key]
            data.pop((EXTENSION, SCORE, *key[2:]), None)


def tidy_scores(doc: Doc, labels: Collection[str]) -> None:
    """Prepare for `Doc.to_json`, which reads `user_data` directly and fails if that has no score.

    Stale scores are dropped. If no score is left, the span of the whole document gets `None`.
    """
    drop_stale_scores(doc, labels)
    if not _keys(doc, SCORE):
        place = (0, doc[:].end_char) if len(doc) else (None, None)
        _data(doc)[(EXTENSION, SCORE, *place)] = None


def _label(span: Span) -> str:
    """A span without a label, such as `doc[2:4]`, stands for the entity that has its tokens."""
    if span.label or not len(span):
        return span.label_
    doc, end = span.doc, span.end
    goes_on = end < len(doc) and doc[end].ent_iob_ == "I"
    is_entity = "".join(token.ent_iob_ for token in span) == "B".ljust(len(span), "I")
    return span[0].ent_type_ if is_entity and not goes_on else ""


# Arcs


def get_dep_score(token: Token) -> float | None:
    data, stamp = _data(token.doc), _token_stamp(token)
    is_own = data.get((EXTENSION, ARC, token.idx, None), stamp) == stamp
    return data.get((EXTENSION, DEP_SCORE, token.idx, None)) if is_own else None


def set_dep_score(token: Token, score: float | None) -> None:
    _data(token.doc)[EXTENSION, DEP_SCORE, token.idx, None] = score
    _data(token.doc)[EXTENSION, ARC, token.idx, None] = _token_stamp(token)


def store_dep_scores(doc: Doc, scores: Sequence[float]) -> None:
    """Give each token's present arc its score. A token whose score is NaN is left as it is."""
    data = _data(doc)
    for (start, stamp), score in zip(_stamps(doc).items(), scores, strict=True):
        if not math.isnan(score):
            data[EXTENSION, DEP_SCORE, start, None] = score
            data[EXTENSION, ARC, start, None] = stamp


def tidy_dep_scores(doc: Doc) -> None:
    """As `tidy_scores`, for arcs that have changed and for tokens that were merged away."""
    data, stamps = _data(doc), _stamps(doc)
    for key in _keys(doc, ARC):
        if stamps.get(key[2]) != data[key]:
            del data[key]
            data.pop((EXTENSION, DEP_SCORE, *key[2:]), None)
    data.setdefault((EXTENSION, DEP_SCORE, 0 if len(doc) else None, None), None)


def _stamp(relation: Any, length: Any, head_length: Any, distance: Any) -> Any:
    """A number that changes if an arc or either of its tokens does. It takes ints or arrays.

    Stored Docs hold these numbers. `distance` is in characters, so other merges don't change it.
    """
    return (relation % 2**31 + 1009 * (length + 1009 * (head_length + 1009 * distance))) % 2**31


def _token_stamp(token: Token) -> int:
    return _stamp(token.dep, len(token), len(token.head), token.head.idx - token.idx)


def _stamps(doc: Doc) -> dict[int, int]:
    """The stamp of each token's arc, by the token's first character."""
    relations, lengths, starts, offsets = doc.to_array([DEP, LENGTH, IDX, HEAD]).astype("int64").T
    heads = offsets + numpy.arange(len(doc))
    stamps = _stamp(relations, lengths, lengths[heads], starts[heads] - starts)
    return dict(zip(starts.tolist(), stamps.tolist(), strict=True))


def _keys(doc: Doc, name: str) -> list[Any]:
    """The keys in `doc.user_data` that hold values of this extension."""
    start = EXTENSION, name
    return [key for key in _data(doc) if type(key) is tuple and key[:2] == start]


def _data(doc: Doc) -> dict:
    """`doc.user_data`, with a type that allows tuples as keys. spaCy's stubs allow only strings."""
    return doc.user_data


# If a program has its own extension of either name, that extension reads the same key.
if not Span.has_extension(SCORE):
    Span.set_extension(SCORE, getter=get_score, setter=set_score)
if not Token.has_extension(DEP_SCORE):
    Token.set_extension(DEP_SCORE, getter=get_dep_score, setter=set_dep_score)
