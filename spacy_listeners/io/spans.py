"""Character spans, as Prodigy, doccano and spaCy write them, set on a document's tokens."""

from typing import Any

from spacy.tokens import Doc, Span

from ..errors import ListenersError
from ..heads.kinds import SPANS_KEY
from .categories import parse_literal, to_label
from .options import option

SPAN_NAMES = ("spans", "entities", "ents")
SHARED_NAMES = ("label", "labels", "annotations")
"""Columns that hold spans in doccano's files, and categories in others."""


def find_span_column(records: list[dict[str, Any]]) -> str | None:
    """The column that holds at least one span."""
    names = list(dict.fromkeys(name for record in records for name in record))
    for wanted in (*SPAN_NAMES, *SHARED_NAMES):
        for name in (name for name in names if name.lower() == wanted):
            cells = (_unpacked(record.get(name)) for record in records)
            if any(isinstance(cell, list) and cell and _is_span(cell[0]) for cell in cells):
                return name
    return None


def set_spans(doc: Doc, cell: Any, repair: bool) -> bool:
    """Set `doc.spans["sc"]` and `doc.ents`, and give whether any spans overlap.

    Entities cannot overlap, so there the tokens' entity annotation is left missing.
    """
    items = _unpacked(cell) or []
    if not isinstance(items, list):
        raise ListenersError(f"{cell!r:.60} is not a list of spans. Mend it.")
    found = (_to_span(doc, item, repair) for item in items)
    spans = sorted({(span.start, span.end, span.label): span for span in found}.values())
    depth = [0] * len(doc)
    for span in spans:
        depth[span.start : span.end] = [n + 1 for n in depth[span.start : span.end]]
    alone = [span for span in spans if max(depth[span.start : span.end]) == 1]
    outside = [doc[i : i + 1] for i, n in enumerate(depth) if not n]
    doc.set_ents(alone, outside=outside, default="missing")
    doc.spans[SPANS_KEY] = spans
    return len(alone) < len(spans)


def _unpacked(cell: Any) -> Any:
    is_packed = isinstance(cell, str) and cell.lstrip().startswith("[")
    return parse_literal(cell) if is_packed else cell


def _is_span(item: Any) -> bool:
    return isinstance(item, dict) or (isinstance(item, list | tuple) and len(item) > 2)


def _to_span(doc: Doc, item: Any, repair: bool) -> Span:
    try:
        if isinstance(item, dict):
            ends = [item.get(key, item.get(f"{key}_offset")) for key in ("start", "end")]
            values = [*ends, item.get("label")]
        else:
            values = list(item[:3])
        start, end = (int(to_label(value)) for value in values[:2])
        if not (label := to_label(values[2])):
            raise ValueError
    except (ValueError, TypeError, IndexError) as error:
        raise ListenersError(
            f"{item!r:.80} is not a span. It needs a `start`, an `end` and a `label`."
        ) from error
    text = doc.text[start:end]
    stated = item.get("text") if isinstance(item, dict) else None
    if not 0 <= start < end <= len(doc.text) or text.isspace() or stated not in (None, text):
        raise ListenersError(
            f"The span {item!r:.80} doesn't fit the text, which has {text!r:.40} there. Count "
            "characters from 0, with the end left out."
        )
    start, end = end - len(text.lstrip()), start + len(text.rstrip())
    span = doc.char_span(start, end, label, alignment_mode="expand")
    if span is None or ((span.start_char, span.end_char) != (start, end) and not repair):
        raise ListenersError(
            f"The span {text!r:.40} cuts through a token of {span and span.text!r:.60}. Mend its "
            f"offsets, or widen it to whole tokens with {option('repair')}."
        )
    return span
