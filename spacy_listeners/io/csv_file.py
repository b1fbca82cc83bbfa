"""Reading and writing CSV and TSV files."""

import csv
import io
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import ListenersError, ListenersWarning
from .header import SAMPLE_ROWS, Header, Rows, find_header
from .options import ReadOptions, option
from .text import BOM, MAX_LINE, open_bytes, open_text, whole_lines
from .writer import Annotated, OutputColumns, Writer, to_text

NO_SEPARATOR = "\x1f"
"""For a table of one column, whose texts need no quotes around their commas."""
FORMULA = re.compile(r"'*([\t\r]|[\s\0]*[-=+@－＝＋＠])")
"""How a cell starts that a spreadsheet may run. We write an apostrophe before such a cell. One
that starts with apostrophes already gets another, so that reading can always drop the first."""
NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class CsvDialect:
    """How a file's cells are written. `is_ours` means that `CsvWriter` could have written them."""

    separator: str
    skips_spaces: bool = True
    has_quotes: bool = True
    is_ours: bool = False

    def reader(self, lines: Iterable[str], strict: bool) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.skips_spaces,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            strict=strict,
        )


def examine_csv(file: Path, encoding: str, options: ReadOptions) -> tuple[CsvDialect, Header]:
    """The file's dialect and its header. Each usual separator is tried on the first rows."""
    with open_text(file, encoding, newline="") as stream:
        lines = [line.lstrip(BOM) for _, line in islice(whole_lines(stream), SAMPLE_ROWS)]
    separators = "\t" if options.input_format in ("tsv", "unquoted-tsv") else ",;\t|"
    splits = {
        each: _numbered(file, CsvDialect(each).reader(lines, False), 1)
        for each in NO_SEPARATOR + separators
    }
    if not (header := find_header(splits, options)):
        raise ListenersError(f"{file} is empty. Check the path.")
    line, separator = lines[header.number - 1], header.separator
    with open_bytes(file) as stream:
        is_ours = stream.read(4) == CsvWriter.start + b'"'
    skips_spaces = line.count(separator) == line.count(separator + " ") > 0
    dialect = CsvDialect(separator, skips_spaces, options.input_format != "unquoted-tsv", is_ours)
    if dialect.has_quotes and separator in ("\t", NO_SEPARATOR):
        dialect = replace(dialect, has_quotes=_has_quotes(file, encoding, dialect, header))
    return dialect, header.without_empty_columns(csv_rows(file, encoding, dialect, header))


def _has_quotes(file: Path, encoding: str, dialect: CsvDialect, header: Header) -> bool:
    """Whether quotes enclose cells in every row. In many TSV files they are part of the text."""
    n_tabs, doubtful = len(header.names) - 1, 0
    try:
        for number, row in csv_rows(file, encoding, dialect, header):
            if any(0 < cell.count("\t") == n_tabs * cell.count("\n") for cell in row):
                doubtful = doubtful or number
    except ListenersError:
        return False
    if doubtful:
        warnings.warn(
            f"{file}, line {doubtful}: A cell in quotes holds tabs and line breaks. If those are "
            f"rows, set {option('input_format')} to unquoted-tsv.",
            ListenersWarning,
            stacklevel=1,
        )
    return True


def csv_rows(file: Path, encoding: str, dialect: CsvDialect, header: Header) -> Rows:
    """The cells of each row below the header, with the line on which the row starts."""
    with open_text(file, encoding, newline="") as stream:
        lines = (line for _, line in islice(whole_lines(stream), header.number - 1, None))
        reader = dialect.reader(lines, True)
        for number, row in islice(_numbered(file, reader, header.number), 1, None):
            yield number, list(map(_unguarded, row)) if dialect.is_ours else row


def _numbered(file: Path, reader: Any, first: int) -> Rows:
    number = first
    try:
        for row in reader:
            yield number, row
            number = first + reader.line_num
    except csv.Error as error:
        why = f"The row's quotes don't pair up ({error})"
        why = f"A cell has over {MAX_LINE:,} characters" if "limit" in str(error) else why
        raise ListenersError(
            f"{file}, line {number}: {why}. Within a cell in quotes, write each quote twice."
        ) from error


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


class CsvWriter(Writer):
    """Writes CSV, in which nested values are JSON, and vectors are left out."""

    is_table = True
    start = b"\xef\xbb\xbf"  # Without a BOM, Excel doesn't read the file as UTF-8.

    def __init__(self, stream: BinaryIO, columns: OutputColumns) -> None:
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
    """One line of CSV. A formula gets an apostrophe, so that a spreadsheet shows it as text.

    Every cell is in quotes, so that no part of it begins a cell under another separator.
    """
    cells = map(to_text, values)
    safe = (f"'{c}" if FORMULA.match(c) and not NUMBER.fullmatch(c) else c for c in cells)
    # Joining the cells is faster than Python's `csv` writer on long cells of JSON.
    return (",".join('"' + cell.replace('"', '""') + '"' for cell in safe) + "\r\n").encode()
