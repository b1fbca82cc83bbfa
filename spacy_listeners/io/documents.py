"""Making the documents of one labelled file, and noting how it was read."""

from collections.abc import Iterator
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc, Span

from ..errors import ListenersError
from ..heads.kinds import SPANS_KEY
from ..listeners.updates import SPAN_KEYS
from ..words.multiword import set_words
from .conll import describe_columns
from .corpus import read_entries
from .csv_file import NO_SEPARATOR
from .kinds import BINARY_KINDS, PLAIN_KINDS, InputFile
from .layouts import read_layout
from .options import listed, option
from .reading import Reading
from .records import LabelledTable, Offsets, Record
from .spans import TokenFinder, set_entities, settle_offsets
from .text import naming

NO_CATEGORY = "spacy-listeners.no_category"
"""A key of `user_data`. It tells a row that lists no category from one that nobody labelled."""


def read_documents(
    source: InputFile, nlp: Language, reading: Reading | None = None
) -> Iterator[tuple[int, Doc]]:
    """Each document with its number in the file. Rows without their own tokens get `nlp`'s.

    Pass a `reading` the first time. It gets the format and the columns, and then warnings count
    the rows that teach nothing.
    """
    if source.kind in PLAIN_KINDS:
        raise ListenersError(
            f"{source.file} is plain text, without labels. Give a table with a header row, JSON, "
            f"CoNLL, CoNLL-U or .spacy. If it is one of those, set {option('input_format')}."
        )
    if source.kind in ("conll", "spacy"):
        yield from read_entries(source, nlp.vocab)  # type: ignore[misc]
        if reading:
            reading.format = _describe(source)
        if reading and source.kind == "conll":
            reading.columns = describe_columns(source.file, source.encoding, source.options)
        return
    title = read_layout(table := LabelledTable.load(source))
    settle_offsets(table, nlp)
    for record in table.records:
        with naming(source.place(record.number)):
            doc = _make_doc(table, record, nlp)
        yield record.number, doc
    if reading:
        units = ", with offsets in UTF-16 units" * table.counts_utf16
        reading.format = f"{_describe(source)}, as {title}{units}"
        roles = table.roles | {"not read": table.unread}
        reading.columns = "; ".join(f"{k}: {listed(v, 8)}" for k, v in roles.items() if v)
        table.warn()


def _describe(source: InputFile) -> str:
    parts = [source.kind]
    if source.sheet:
        parts.append(f"sheet {source.sheet!r}")
    if source.dialect and source.dialect.separator != NO_SEPARATOR:
        parts.append(f"separated by {source.dialect.separator!r}")
    if source.kind not in BINARY_KINDS:
        parts.append(source.encoding.removesuffix("-sig"))
    return f"Read {source.file}: {', '.join(parts)}"


def _make_doc(table: LabelledTable, record: Record, nlp: Language) -> Doc:
    if len(record.text) > nlp.max_length:
        raise ListenersError(f"The text has over {nlp.max_length:,} characters. Split it.")
    has_offsets = any(x is not None for x in (record.spans, record.groups, record.sentence_starts))
    try:
        text = record.text if has_offsets else record.text.strip()
        doc = Doc(nlp.vocab, **record.tokens) if record.tokens else nlp.make_doc(text)
        for i, words in (record.words or {}).items():
            set_words(doc[i], words)
    except (ValueError, TypeError) as error:
        raise ListenersError(f"The tokens are not valid ({error!s:.200}). Mend them.") from error
    if has_offsets:
        _set_offsets(table, record, doc)
    elif record.cats is None and not record.tokens:
        table.note(record, "have no label and teach nothing")
    doc.cats = record.cats or {}
    if record.cats == {}:
        doc.user_data[NO_CATEGORY] = True
    return doc


def _set_offsets(table: LabelledTable, record: Record, doc: Doc) -> None:
    """Set the record's entities, span groups and sentences."""
    finder = TokenFinder(doc)

    def find(offsets: list[Offsets]) -> list[Span]:
        spans = (finder.span(each, table.source.options.repair) for each in offsets)
        return sorted({(span.start, span.end, span.label): span for span in spans}.values())

    if record.spans is not None:
        spans = find(record.spans)
        if set_entities(doc, spans, record.is_partial):
            table.note(record, f"have overlapping spans, which only spans[{SPANS_KEY!r}] holds")
        if record.is_partial:  # A span head would learn that the text has no other span.
            doc.user_data[SPAN_KEYS] = ()
        elif record.groups is None:
            doc.spans[SPANS_KEY] = spans
    for key, offsets in (record.groups or {}).items():
        doc.spans[key] = find(offsets)
    if record.sentence_starts and not doc.has_annotation("DEP"):
        starts = [[1 if i in record.sentence_starts else -1] for i in finder.starts]
        column: Any = numpy.array(starts).astype("uint64")
        doc.from_array(["SENT_START"], column)
