"""Reading and writing CSV and TSV files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import ListenersError
from .options import ReadOptions, text_columns
from .text import BOM, MAX_LINE, open_text, whole_lines
from .writer import Annotated, Columns, Writer, to_text

FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@－＝＋＠]")
"""How a cell starts that a spreadsheet may run."""
NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
"""For a table of one column, whose texts need no quotes around their commas."""
MOST_TITLE_LINES = 50


class BadRow(NamedTuple):
    """A row that cannot be read. The caller decides whether that ends the work."""

    reason: str
    given: Any


@dataclass(frozen=True)
class Table:
    """The layout of a CSV file. `header_line` counts from 1."""

    header_line: int
    columns: list[str]
    dialect: dict[str, Any]


def find_table(file: Path, encoding: str, options: ReadOptions) -> Table:
    """A CSV file's layout. Its header is the first line, or else the one below a title."""
    with open_text(file, encoding) as stream:
        lines = list(islice(whole_lines(stream), MOST_TITLE_LINES))
    first, widest = None, 0
    for number, line in lines:
        cells = [cell for each in re.split(f"[{SEPARATORS}]", line) if (cell := each.strip(' "\n'))]
        first = first or (cells and (number, line))
        # Below a line that is as wide, this one is a row of data, whatever it says.
        is_short = all(len(cell.split()) <= 3 for cell in cells)
        if len(cells) > widest and is_short and text_columns(cells, options):
            first = number, line
            break
        widest = max(widest, len(cells)) if cells else 0
    if not first:
        raise ListenersError(f"{file} is empty. Check the path.")
    number, line = first
    dialect: dict[str, Any] = {"delimiter": NO_SEPARATOR}
    with suppress(csv.Error):
        found = csv.Sniffer().sniff(line, SEPARATORS)
        dialect = {"delimiter": found.delimiter, "skipinitialspace": found.skipinitialspace}
    columns: list[str] = []
    names = next(csv.reader([line.rstrip(f"\n {dialect['delimiter']}")], **dialect))
    for i, name in enumerate(map(str.strip, names), 1):
        columns.append(name if name and name not in columns else f"{name or 'column'}_{i}")
    table = Table(number, columns, dialect | {"strict": True})
    if dialect["delimiter"] in ("\t", NO_SEPARATOR) and not _is_quoted(file, encoding, table):
        return replace(table, dialect=dialect | {"quoting": csv.QUOTE_NONE})
    return table


def _is_quoted(file: Path, encoding: str, table: Table) -> bool:
    """Whether quotes enclose cells. In many TSV files they are only a part of the text."""
    try:
        rows = (row for _, row in _cells(file, encoding, table))
        return not any("\t" in cell and "\n" in cell for row in rows for cell in row)
    except ListenersError:
        return False


def _cells(file: Path, encoding: str, table: Table) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, with the line on which the row starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    with open_text(file, encoding, newline="") as stream:
        lines = (line for _, line in islice(whole_lines(stream), table.header_line, None))
        reader, number = csv.reader(lines, **table.dialect), table.header_line + 1
        try:
            for row in reader:
                yield number, row
                number = table.header_line + reader.line_num + 1
        except csv.Error as error:
            raise ListenersError(
                f"{file}, line {number}: The row's quotes don't pair up ({error}). Within a cell "
                "in quotes, write each quote twice."
            ) from error


def csv_rows(
    file: Path, encoding: str, table: Table
) -> Iterator[tuple[int, dict[str, Any] | BadRow]]:
    """Each row that isn't empty, with its line. A header that comes again is left out."""
    width = len(table.columns)
    for number, row in _cells(file, encoding, table):
        cells = [cell.lstrip(BOM).strip() for cell in row]
        if any(cells[width:]):
            why = f"It has {len(row)} cells, and the header has {width}. Put the text in quotes."
            yield number, BadRow(why, row)
        elif any(cells) and (cells != table.columns or width == 1):
            yield number, dict(zip(table.columns, row + [""] * width, strict=False))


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
