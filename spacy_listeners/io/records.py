"""The rows of a labelled table or JSON file. A layout's reader fills in their annotation."""

import unicodedata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any, NamedTuple

from spacy.vocab import Vocab

from ..errors import ListenersError, ListenersWarning
from .cells import to_label, unpack
from .corpus import read_entries, to_record
from .kinds import InputFile
from .options import listed, option
from .text import naming

Cats = dict[str, float] | None
"""A row's categories. `None` if nobody gave it any, and empty if none of them applies."""


class Offsets(NamedTuple):
    """A span as its file has it. `text` is what the file says that it covers, if it says so."""

    start: int
    end: int
    label: str
    text: str | None = None
    kb_id: str = ""


@dataclass(slots=True)
class Record:
    """One row, with its `number` in the file. Annotation that is `None` is missing."""

    number: int
    text: str
    fields: dict[str, Any]
    """The row's cells, by column."""
    cats: Cats = None
    spans: list[Offsets] | None = None
    """These become both the entities and the span group "sc"."""
    is_partial: bool = False
    """Whether nobody has looked at the text outside the spans."""
    groups: dict[str, list[Offsets]] | None = None
    """The span groups, where a file keeps them apart from the entities in `spans`."""
    tokens: dict[str, Any] | None = None
    """Arguments for `Doc`, such as `words` and `tags`, where the file has its own tokens."""
    words: dict[int, list[dict[str, Any]]] | None = None
    """The words of multiword tokens, by the token's index."""
    sentence_starts: set[int] | None = None
    """The offsets at which sentences start."""


@dataclass
class LabelledTable:
    """All records of a file, and what has been decided about them."""

    source: InputFile
    records: list[Record] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The columns that hold something, and that no reader has taken so far."""
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The columns that were read, under what they were read as."""
    counts_utf16: bool = False
    """Whether offsets count UTF-16 units, as JavaScript does, so that an emoji counts twice."""
    notes: dict[str, list[int]] = field(default_factory=dict)
    """For each oddity, the numbers of the rows that have it."""

    @classmethod
    def load(cls, source: InputFile) -> "LabelledTable":
        table = cls(source)
        for number, entry in read_entries(source, Vocab()):
            with naming(source.place(number)):
                fields = to_record(entry, source.text_column)  # type: ignore[arg-type]
            table.records.append(Record(number, fields[source.text_column], fields))
        table.find_columns()
        table.take("text", source.words_column or source.text_column)
        return table

    def find_columns(self) -> None:
        cells = (item for record in self.records for item in record.fields.items())
        filled = dict.fromkeys(name for name, cell in cells if cell not in ("", None))
        own = (self.source.text_column, self.source.words_column)
        self.unread = [name for name in filled if name not in own]

    def take(self, role: str, *columns: str) -> None:
        """Note that the columns are read, and as what."""
        self.roles.setdefault(role, []).extend(columns)
        self.ignore(*columns)

    def ignore(self, *columns: str) -> None:
        """Keep the columns from being taken for labels."""
        self.unread = list(filterfalse(set(columns).__contains__, self.unread))

    def cells(self, column: str) -> Iterator[Any]:
        """The column's cell in each row, with lists and mappings unpacked."""
        return (unpack(record.fields.get(column)) for record in self.records)

    def labels(self, column: str) -> list[str]:
        """The column's cells that aren't empty, as strings."""
        return [x for record in self.records if (x := to_label(record.fields.get(column)))]

    def show(self, column: str) -> str:
        """The column's name with its first values, for a message."""
        values = list(dict.fromkeys(self.labels(column)))[:3]
        return f"{column!r:.40} ({listed(values)})"

    def only(self, what: str, columns: list[str]) -> str:
        """The one column that could hold `what`. Several are an error that shows them."""
        if len(columns) == 1:
            return columns[0]
        shown = " or ".join(map(self.show, columns[:6])) + " or others" * (len(columns) > 6)
        fix = f"Choose with {option('label_column')}, or add the {what} if the file has none"
        raise self.error(f"The {what} could be in {shown}. {fix}.")

    def error(self, message: str) -> ListenersError:
        """An error about the file's columns, which names the header's line."""
        first = self.source.header or self.records[0]
        return ListenersError(f"{self.source.place(first.number)}: {message}")

    def note(self, record: Record, oddity: str) -> None:
        self.notes.setdefault(oddity, []).append(record.number)

    def leave_out(self, is_unwanted: Callable[[Record], Any], why: str) -> None:
        for record in filter(is_unwanted, self.records):
            self.note(record, f"{why} and are left out")
        self.records = list(filterfalse(is_unwanted, self.records))
        if not self.records:
            raise ListenersError(f"{self.source.file} has no rows, or all {why}. Check the file.")

    def _note_respelt_labels(self) -> None:
        """Note the labels that differ from an earlier one only in case, width or a last period."""
        for labels_of in (lambda x: x.cats or (), lambda x: [each.label for each in x.spans or ()]):
            seen: dict[str, str] = {}
            example = ""
            for record, label in ((x, label) for x in self.records for label in labels_of(x)):
                key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
                if seen.setdefault(key, label) != label:
                    example = example or f"{listed([label])} for {listed([seen[key]])}"
                    self.note(record, f"respell a label, as {example}, and so make a new one")

    def warn(self) -> None:
        """Give one warning for each oddity, which counts its rows and names the first."""
        self._note_respelt_labels()
        for oddity, numbers in self.notes.items():
            message = f"Rows that {oddity}: {len(numbers):,}, from {self.source.place(numbers[0])}."
            warnings.warn(message, ListenersWarning, stacklevel=1)
