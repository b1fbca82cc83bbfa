"""JSON lines, CSV and Parquet: a row for each document, with the input's columns and then ours."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import ListenersError
from .results import TOKEN_FIELDS
from .tables import import_pyarrow, open_parquet
from .text import MAX_LINE
from .writer import JSON, Annotated, Columns, Writer, to_json, to_text

FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@－＝＋＠]")
"""How a cell starts that a spreadsheet may run."""
NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")
ROW_GROUP_BYTES = 2**23


class JsonlWriter(Writer):
    is_table = True

    def encode(self, item: Annotated) -> bytes:
        found = {name: result.of(item.doc) for name, result in self.columns.results.items()}
        return f"{to_json(item.fields | found)}\n".encode()

    @staticmethod
    def count(file: Path) -> int | None:
        return file.read_bytes().count(b"}\n")


class CsvWriter(Writer):
    """Nested values are JSON, and vectors are left out."""

    is_table = True
    start = b"\xef\xbb\xbf"  # Without a BOM, Excel doesn't read the file as UTF-8.

    def __init__(self, stream: BinaryIO, columns: Columns) -> None:
        super().__init__(stream, columns)
        self.results = {k: each for k, each in columns.results.items() if each.kind != "vector"}
        stream.write(_csv_row([*columns.given, *self.results]))

    def encode(self, item: Annotated) -> bytes:
        found = (result.of(item.doc) for result in self.results.values())
        return _csv_row([*map(item.fields.get, self.columns.given), *found])

    @staticmethod
    def count(file: Path) -> int | None:
        text = file.read_bytes().decode("utf-8-sig", "replace")
        csv.field_size_limit(max(csv.field_size_limit(), len(text), MAX_LINE))
        try:
            n_rows = sum(1 for _ in csv.reader(io.StringIO(text, newline=""), strict=True))
        except csv.Error:
            return None
        return n_rows - 1 if text.endswith("\r\n") else None


def _csv_row(values: Iterable[Any]) -> bytes:
    """A spreadsheet shows a cell as text if it starts with an apostrophe.

    Every cell is in quotes, so that no part of it begins a cell under another separator.
    """
    cells = map(to_text, values)
    safe = (f"'{c}" if FORMULA.match(c) and not NUMBER.fullmatch(c) else c for c in cells)
    # Python's `csv` is slower on the long cells of JSON.
    return (",".join('"' + cell.replace('"', '""') + '"' for cell in safe) + "\r\n").encode()


class ParquetWriter(Writer):
    is_table = True

    def __init__(self, stream: BinaryIO, columns: Columns) -> None:
        super().__init__(stream, columns)
        self.arrow = arrow = import_pyarrow(Path("Parquet output"))
        given = {name: "string" if kind == JSON else kind for name, kind in columns.given.items()}
        types = _result_types(arrow)
        self.schema = arrow.schema(given | {k: types[v.kind] for k, v in columns.results.items()})
        self.file = arrow.parquet.ParquetWriter(stream, self.schema)
        self.as_text = [name for name, kind in columns.given.items() if kind == JSON]
        self.waiting: list[Any] = []

    def encode(self, item: Annotated) -> dict[str, Any]:
        row = dict(item.fields)
        row.update({name: to_text(row[name]) for name in self.as_text if row.get(name) is not None})
        for value in row.values():
            if isinstance(value, str):
                value.encode()  # Arrow would fail on the whole batch for a lone surrogate.
        return row | {name: result.of(item.doc) for name, result in self.columns.results.items()}

    def write(self, encoded: list[dict[str, Any]]) -> None:
        self.waiting.append(self.arrow.Table.from_pylist(encoded, self.schema))
        if sum(table.nbytes for table in self.waiting) >= ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self.file.close()

    def _flush(self) -> None:
        if self.waiting:
            self.file.write_table(self.arrow.concat_tables(self.waiting))
        self.waiting = []

    @staticmethod
    def count(file: Path) -> int | None:
        try:
            return open_parquet(file).metadata.num_rows
        except (ListenersError, OSError):
            return None


def _result_types(arrow: Any) -> dict[str, Any]:
    """Arrow's type for each kind of result."""
    string, number, score = arrow.string(), arrow.int32(), arrow.float64()
    place = {"start": number, "end": number}
    span = {"text": string, **place, "label": string, "score": score, "kb_id": string}
    token = {"text": string, **place, **dict.fromkeys(TOKEN_FIELDS, string)}
    return {
        "label": string,
        "score": score,
        "labels": arrow.list_(string),
        "cats": arrow.map_(string, score),
        "ents": arrow.list_(arrow.struct(span)),
        "spans": arrow.list_(arrow.struct(span | {"key": string})),
        "sents": arrow.list_(arrow.struct(place)),
        "tokens": arrow.list_(arrow.struct(token | {"head": number, "dep_score": score})),
        "vector": arrow.list_(arrow.float32()),
    }
