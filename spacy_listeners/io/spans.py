"""Spans given by offsets: finding their column, reading them, and setting them on tokens."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span

from ..errors import ListenersError
from .cells import to_label
from .options import option
from .records import LabelledTable, Offsets, Record
from .text import naming

SPAN_NAMES = ("spans", "entities", "ents", "label", "labels", "annotations")
"""The columns that may hold spans, the likeliest first."""
ASTRAL = re.compile("[\U00010000-\U0010ffff]")
"""The characters that take two UTF-16 units, such as most emoji."""


def find_span_column(table: LabelledTable) -> str | None:
    """The stated column if it holds spans, or else the first of `SPAN_NAMES` that does."""
    wanted = ((table.source.options.label_column or "").lower(), *SPAN_NAMES)
    names = (name for each in wanted for name in table.unread if name.lower() == each)
    return next((name for name in names if holds_spans(table, name)), None)


def holds_spans(table: LabelledTable, column: str) -> bool:
    firsts = (cell[0] for cell in table.cells(column) if isinstance(cell, list) and cell)
    return any(isinstance(x, dict) or (isinstance(x, list | tuple) and len(x) > 2) for x in firsts)


def read_spans(table: LabelledTable, *columns: str) -> None:
    """Set each record's `spans`. An empty cell means that the text has none."""
    for column in columns:
        table.take("spans", column)
        for record, cell in zip(table.records, table.cells(column), strict=True):
            with naming(table.source.place(record.number)):
                record.spans = (record.spans or []) + parse_spans(cell)


def parse_spans(cell: Any) -> list[Offsets]:
    """The spans in a list of `[start, end, label]`, or of mappings with such keys."""
    if not isinstance(cell or [], list):
        raise ListenersError(f"{cell!r:.60} is not a list of spans. Mend it.")
    spans = []
    for item in cell or []:
        try:
            if isinstance(item, dict):
                ends = [item.get(key, item.get(f"{key}_offset")) for key in ("start", "end")]
                labels = item.get("labels") or [item.get("label")]
                text, kb_id = item.get("text"), to_label(item.get("kb_id"))
            else:
                ends, labels, text, kb_id = item[:2], [item[2]], None, ""
            start, end = (int(to_label(each)) for each in ends)
            if not isinstance(labels, list) or not all(map(to_label, labels)):
                raise ValueError
        except (ValueError, TypeError, IndexError) as error:
            raise ListenersError(
                f"{item!r:.80} is not a span. It needs a `start`, an `end` and a `label`."
            ) from error
        spans += [Offsets(start, end, to_label(label), text, kb_id) for label in labels]
    return spans


def settle_offsets(table: LabelledTable, nlp: Language) -> None:
    """Make all offsets count characters. They counted UTF-16 units if those fit more spans.

    Where both fit as many, the layout's `counts_utf16` holds.
    """
    records = [each for each in table.records if each.spans and ASTRAL.search(each.text)]
    converted = list(map(_from_utf16, records))
    lead = 0
    for record, spans in zip(records, converted, strict=True):
        if len(record.text) <= nlp.max_length:
            tokens = TokenFinder(nlp.make_doc(record.text))
            lead += sum(map(tokens.fits, spans)) - sum(map(tokens.fits, record.spans or []))
    table.counts_utf16 = lead > 0 or (lead == 0 and table.counts_utf16 and bool(records))
    for record, spans in zip(records, converted, strict=True):
        record.spans = spans if table.counts_utf16 else record.spans


def _from_utf16(record: Record) -> list[Offsets]:
    """The record's spans in characters, if their offsets count UTF-16 units."""
    units = [match.start() + i for i, match in enumerate(ASTRAL.finditer(record.text))]

    def shift(offset: int) -> int:
        return offset - bisect_left(units, offset)

    return [x._replace(start=shift(x.start), end=shift(x.end)) for x in record.spans or []]


class TokenFinder:
    """Finds the tokens at offsets. It keeps the text, since `doc.text` is built anew each time."""

    def __init__(self, doc: Doc) -> None:
        self.doc, self.text = doc, doc.text
        self.starts = [token.idx for token in doc]

    def fits(self, offsets: Offsets) -> bool:
        """Whether the offsets are exactly those of some tokens."""
        try:
            span = self.span(offsets, repair=False)
        except ListenersError:
            return False
        return (span.start_char, span.end_char) == offsets[:2]

    def span(self, offsets: Offsets, repair: bool) -> Span:
        """The tokens at the offsets, without spaces around them. `repair` widens to whole ones."""
        start, end, label, stated, kb_id = offsets
        text = self.text[start:end]
        if not 0 <= start < end <= len(self.text) or text.isspace() or stated not in (None, text):
            raise ListenersError(
                f"The span {[start, end, stated or label]!r:.80} doesn't fit the text, "
                f"which has {text!r:.40} there. Count characters from 0, with the end left out."
            )
        start, end = end - len(text.lstrip()), start + len(text.rstrip())
        first, after = bisect_right(self.starts, start) - 1, bisect_left(self.starts, end)
        span = Span(self.doc, first, after, label, kb_id=kb_id)
        if (span.start_char, span.end_char) != (start, end) and not repair:
            raise ListenersError(
                f"The span {text!r:.40} cuts through a token of {span.text!r:.60}. Mend its "
                f"offsets, or widen it to whole tokens with {option('repair')}."
            )
        return span


def set_entities(doc: Doc, spans: list[Span], is_partial: bool) -> bool:
    """Make entities of the spans that overlap no other, and give whether any do overlap.

    The tokens of overlapping spans get no entity annotation. With `is_partial`, nor do the tokens
    outside all spans.
    """
    steps = [0] * (len(doc) + 1)
    for span in spans:
        steps[span.start] += 1
        steps[span.end] -= 1
    depths = list(accumulate(steps[:-1]))
    n_shared = [0, *accumulate(depth > 1 for depth in depths)]
    alone = [span for span in spans if n_shared[span.start] == n_shared[span.end]]
    outside = [doc[i : i + 1] for i, depth in enumerate(depths) if not depth and not is_partial]
    doc.set_ents(alone, outside=outside, default="missing")
    return len(alone) < len(spans)
