"""Making the documents of one labelled file, and noting how it was read."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc, Span

from ..errors import ListenersError
from ..heads.kinds import SPANS_KEY
from ..listeners.updates import SPAN_KEYS
from ..words.multiword import set_words
from .conll import ConllFile
from .corpus import read_entries
from .csv_file import NO_SEPARATOR
from .kinds import BINARY_KINDS, PLAIN_KINDS, InputFile
from .layouts import read_layout
from .options import listed, option
from .records import LabelledTable, Offsets, Record
from .spans import TokenFinder, set_entities, settle_offsets
from .text import naming

NO_CATEGORY = "spacy-listeners.no_category"
"""A key of `user_data`. It tells a row that lists no category from one that nobody labelled."""
SHOWN_LABELS = 12
TOKEN_LABELS = {"Tags": "TAG", "Parts of speech": "POS", "Dependency labels": "DEP"}
FORMAT_TITLES = {
    "spacy": "spaCy's DocBin",
    "parquet": "Parquet",
    "excel": "workbook",
    "csv": "CSV",
    "jsonl": "JSON lines",
    "json": "JSON array",
}


@dataclass
class Reading:
    """How a labelled file was read, and a tally of its documents. Commands print it."""

    source: InputFile
    layout: str = ""
    columns: str = ""
    n_docs: int = 0
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each kind of annotation, how often each label occurs."""
    example: list[str] = field(default_factory=list)

    def add(self, number: int, doc: Doc) -> None:
        self.n_docs += 1
        true = [label for label, value in doc.cats.items() if value >= 0.5]
        self.counts["Categories"].update(true or ["(none)"] * bool(doc.cats))
        shown = [f"Categories: {listed(true, 5)}"] * bool(true)
        for kind, pairs in _labelled_parts(doc).items():
            self.counts[kind].update(label for _, label in pairs)
            if pairs and not self.example:
                parts = (f"{part.text!r:.40} is {label!r:.40}" for part, label in pairs[:4])
                shown.append(f"{kind}: {', '.join(parts)}{', ...' * (len(pairs) > 4)}")
        if shown and not self.example:
            place = self.source.place(number).removeprefix(f"{self.source.file}, ")
            text = doc.text[:80] + "..." * (len(doc.text) > 80)
            self.example = [f"For example, {place} has the text {text!r}", *shown]

    def __str__(self) -> str:
        source = self.source
        sheet = source.sheet and f"sheet {source.sheet!r}"
        form = [FORMAT_TITLES.get(source.kind), self.layout, sheet]
        if source.dialect and source.dialect.separator != NO_SEPARATOR:
            form.append(f"cells separated by {source.dialect.separator!r}")
        if source.kind not in BINARY_KINDS:
            form.append(f"encoding {source.encoding.removesuffix('-sig')}")
        lines = [f"Read {source.file}. Documents: {self.n_docs:,}"]
        lines.append(f"Format: {', '.join(filter(None, form))}")
        lines += [f"Columns: {self.columns}"] * bool(self.columns)
        for kind, counts in self.counts.items():
            shown = [f"{label!r:.40} ({n:,})" for label, n in counts.most_common(SHOWN_LABELS)]
            more = f" and {len(counts) - len(shown):,} more" * (len(counts) > len(shown))
            lines += [f"{kind}: {', '.join(shown)}{more}"] * bool(counts)
        return "\n  ".join([*lines, "\n    ".join(self.example)]).rstrip()


def _labelled_parts(doc: Doc) -> dict[str, list[tuple[Any, str]]]:
    """For each kind of annotation, the spans or tokens that have it, with their labels."""
    spans = [span for group in doc.spans.values() for span in group]
    spans = [] if spans == list(doc.ents) else spans
    parts: dict[str, list[tuple[Any, str]]] = {
        "Entities": [(span, span.label_) for span in doc.ents],
        "Spans": [(span, span.label_) for span in spans],
    }
    for kind, attribute in TOKEN_LABELS.items():
        keys = enumerate(doc.to_array(attribute).tolist())
        parts[kind] = [(doc[i], doc.vocab.strings[key]) for i, key in keys if key]
    return parts


def read_documents(
    source: InputFile, nlp: Language, reading: Reading | None = None
) -> Iterator[tuple[int, Doc]]:
    """Each document with its number in the file. Rows without their own tokens get `nlp`'s.

    Pass a `reading` the first time. It gets the layout and the columns, and then warnings count
    the rows that teach nothing.
    """
    if source.kind in PLAIN_KINDS:
        raise ListenersError(
            f"{source.file} is plain text, without labels. Give a table with a header row, JSON, "
            f"CoNLL, CoNLL-U or .spacy. If it is one of those, set {option('input_format')}."
        )
    if source.kind in ("conll", "spacy"):
        number = 0
        for number, doc in read_entries(source, nlp.vocab):
            yield number, doc  # type: ignore[misc]
        if not number and source.kind == "conll":
            raise ListenersError(f"{source.file} has no sentences. Check the file.")
        if reading and source.kind == "conll":
            file = ConllFile(source.file, source.encoding, source.options)
            reading.layout = "CoNLL-U" if file.is_treebank else "CoNLL"
            reading.columns = str(file.columns)
        return
    title = read_layout(table := LabelledTable.load(source))
    settle_offsets(table, nlp)
    for record in table.records:
        with naming(source.place(record.number)):
            doc = _make_doc(table, record, nlp)
        yield record.number, doc
    if reading:
        reading.layout = title + ", offsets in UTF-16 units" * table.counts_utf16
        roles = [f"{role} in {listed(names, 8)}" for role, names in table.roles.items() if names]
        unread = [f"not read: {listed(table.unread, 8)}"] * bool(table.unread)
        reading.columns = "; ".join(roles + unread)
        table.warn()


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
