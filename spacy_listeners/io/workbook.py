"""Reading a sheet of an `.xlsx`, `.xls` or `.ods` workbook as the cells that its CSV would have."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import ListenersError
from .header import SAMPLE_ROWS, Header, Rows, find_header
from .options import ReadOptions, text_columns
from .text import MAX_LINE, is_gzipped

MAX_UNPACKED_BYTES = 10**9


def examine_workbook(file: Path, options: ReadOptions) -> tuple[str, Header]:
    """The name and the header of the one sheet with texts, or else of the first with any cell."""
    with _open(file) as workbook:
        names = workbook.sheet_names
        found = [find_header({"": islice(_rows(workbook, n), SAMPLE_ROWS)}, options) for n in names]
    headers = {name: header for name, header in zip(names, found, strict=True) if header}
    with_text = [name for name in headers if text_columns(headers[name].names, options)]
    if len(with_text) > 1:
        raise ListenersError(
            f"{file}: The sheets {with_text[0]!r} and {with_text[1]!r} both have a text column. "
            "Save each sheet that you want as a file of its own."
        )
    if not (sheets := with_text or list(headers)):
        raise ListenersError(f"{file} is empty. Check the path.")
    header = headers[sheets[0]]
    return sheets[0], header.without_empty_columns(sheet_rows(file, sheets[0], header))


def sheet_rows(file: Path, sheet: str, header: Header) -> Rows:
    """The cells of each row below the header, with the row's number."""
    with _open(file) as workbook:
        for number, row in islice(_rows(workbook, sheet), header.number, None):
            if any(len(cell) > MAX_LINE for cell in row):
                raise ListenersError(
                    f"{file}, row {number}: A cell has over {MAX_LINE:,} characters. Split it."
                )
            yield number, row


def _rows(workbook: Any, sheet: str) -> Rows:
    rows = workbook.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    return enumerate(([_as_typed(cell) for cell in row] for row in rows), 1)


def _as_typed(cell: Any) -> str:
    """A workbook stores the number 3 as 3.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


@contextmanager
def _open(file: Path) -> Iterator[Any]:
    from python_calamine import CalamineError, load_workbook

    if is_gzipped(file):
        raise ListenersError(f"{file} is a workbook named .gz. Unpack it, or else drop the .gz.")
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                size = sum(each.file_size for each in archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise ListenersError(
                    f"{file} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
                    "Save the sheet as CSV."
                )
        with file.open("rb") as stream, load_workbook(stream) as workbook:
            yield workbook
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ListenersError(
            f"{file} cannot be read as a workbook ({error}). Save the sheet as CSV."
        ) from error
