"""The gold documents of a table or a JSON file, whose rows have categories, spans or both."""

import warnings
from collections.abc import Iterator

from spacy.language import Language
from spacy.tokens import Doc

from ..errors import ListenersError, ListenersWarning
from ..heads.kinds import SPANS_KEY
from .categories import read_categories
from .corpus import read_entries, to_record
from .kinds import InputFile
from .spans import SPAN_NAMES, find_span_column, set_spans
from .text import naming

NO_CATEGORY = "spacy-listeners.no_category"
"""A key of `user_data`. It tells a row that lists no category from one that nobody labelled."""


def read_records(source: InputFile, nlp: Language) -> Iterator[tuple[int, Doc]]:
    """A document for each row, in `nlp`'s tokens. A warning counts the rows that teach nothing."""
    records, odd = {}, _Oddities(source)
    for number, entry in read_entries(source, nlp.vocab):
        with naming(source.place(number)):
            record = to_record(entry, source.text_column)  # type: ignore[arg-type]
        answer = record.get("answer")
        if not record[source.text_column].strip():
            odd.note(number, "have no text and are left out")
        elif answer == "ignore" or (answer == "reject" and not record.get("label")):
            odd.note(number, "were ignored or rejected by their annotator and are left out")
        else:
            records[number] = record
    if not records:
        raise ListenersError(f"{source.file} holds no texts. Check the path.")

    spans = find_span_column(list(records.values()))
    taken = {source.text_column, spans, *SPAN_NAMES}
    rows = [(n, {k: v for k, v in each.items() if k not in taken}) for n, each in records.items()]
    categories = read_categories(source, rows, required=not spans)
    for (number, record), cats in zip(records.items(), categories, strict=True):
        with naming(source.place(number)):
            text = record[source.text_column]
            if len(text) > nlp.max_length:
                raise ListenersError(f"The text has over {nlp.max_length:,} characters. Split it.")
            doc = nlp.make_doc(text if spans else text.strip())
            if spans and set_spans(doc, record.get(spans), source.options.repair):
                odd.note(number, f"have overlapping spans, which only spans[{SPANS_KEY!r}] holds")
        if cats is None and not spans:
            odd.note(number, "have no label and teach nothing")
        doc.cats = cats or {}
        if cats == {}:
            doc.user_data[NO_CATEGORY] = True
        yield number, doc
    odd.warn()


class _Oddities:
    """Counts the rows of each odd kind, for one warning that names the first."""

    def __init__(self, source: InputFile) -> None:
        self.source = source
        self.numbers: dict[str, list[int]] = {}

    def note(self, number: int, what: str) -> None:
        self.numbers.setdefault(what, []).append(number)

    def warn(self) -> None:
        for what, numbers in self.numbers.items():
            message = f"Rows that {what}: {len(numbers):,}, from {self.source.place(numbers[0])}."
            warnings.warn(message, ListenersWarning, stacklevel=1)
