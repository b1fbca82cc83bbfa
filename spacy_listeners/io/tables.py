"""The rows of CSV and Parquet files, and the items of a JSON array, one at a time."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import ijson

from ..errors import ListenersError
from .options import ReadOptions, text_columns
from .text import BOM, MAX_LINE, is_gzipped, open_text, whole_lines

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


def array_items(file: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """The items of a JSON array, numbered from 1."""
    number = 0
    with open_text(file, encoding) as stream:
        try:
            recoded = SimpleNamespace(read=lambda size: stream.read(size).encode())
            for number, item in enumerate(ijson.items(recoded, "item"), 1):
                yield number, _with_floats(item)
        except (ijson.JSONError, UnicodeError, RecursionError) as error:
            why = str(error).splitlines()[0]
            raise ListenersError(
                f"{file}, after item {number}: It is not valid JSON ({why}). Mend it."
            ) from error


def _with_floats(value: Any) -> Any:
    """ijson's own option for floats in place of decimals refuses integers past 64 bits."""
    if isinstance(value, dict):
        return {key: _with_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return value if isinstance(value, str | int | None) else float(value)


def import_pyarrow(file: Path) -> Any:
    """`pyarrow` with its `parquet` module, which only a Parquet `file` needs."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ListenersError(f"{file} needs pyarrow. Run `pip install pyarrow`.") from error
    return pyarrow


def open_parquet(file: Path) -> Any:
    """A `pyarrow.parquet.ParquetFile`."""
    if is_gzipped(file):
        raise ListenersError(f"{file} is Parquet named .gz. Unpack it, or else drop the .gz.")
    pyarrow = import_pyarrow(file)
    try:
        return pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise ListenersError(f"{file} is damaged, or is not Parquet. Write it again.") from error


def parquet_rows(file: Path, skip: int) -> Iterator[dict[str, Any]]:
    """A Parquet file's rows after the first `skip`. Earlier row groups are not read."""
    table = open_parquet(file)
    for group in range(table.num_row_groups):
        if skip >= (n_rows := table.metadata.row_group(group).num_rows):
            skip -= n_rows
            continue
        try:
            for batch in table.iter_batches(256, row_groups=[group], use_threads=False):
                yield from batch.slice(min(skip, len(batch))).to_pylist()
                skip = max(0, skip - len(batch))
        except (ValueError, OSError) as error:
            raise ListenersError(f"{file} cannot be read ({error}). Write it again.") from error
