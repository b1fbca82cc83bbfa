"""Recognising how a file stores its rows, from its name and its first lines."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ..errors import ListenersError
from .conll import is_columns, is_conllu
from .csv_file import CsvDialect, examine_csv
from .header import Header
from .json_file import array_items, as_record, parse_record
from .options import (
    DEFAULTS,
    FORMATS,
    NoTextError,
    ReadOptions,
    find_text_column,
    option,
    text_columns,
    word_columns,
)
from .parquet import open_parquet
from .text import BOM, UTF_8, encoding_of, is_gzipped, is_wrapped, open_bytes
from .workbook import examine_workbook

KINDS = {
    ".spacy": "spacy",
    ".parquet": "parquet",
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".conllu", ".conll", ".iob", ".iob2", ".bio"], "conll"),
    **dict.fromkeys([".txt", ".text", ""], "lines"),
}
"""The kind that a suffix promises. The content of a text file can overrule it, and can also show
the kinds "json", which is one array, and "paragraphs"."""
BINARY_KINDS = ("spacy", "parquet", "excel")
PLAIN_KINDS = ("lines", "paragraphs")
HEAD_BYTES, HEAD_LINES = 2**22, 200
"""How much of a file's start decides its kind."""
SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip. Unpack it, or end its name in .gz",
    b"PK\x03\x04": "a zip archive. Unpack it, or end a workbook's name in .xlsx",
    b"\xd0\xcf\x11\xe0": "an Office document. End a workbook's name in .xls",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ\0": "compressed with xz. Unpack it",
    b"PAR1\x15": "Parquet. End its name in .parquet",
    b"%PDF-": "a PDF. Export its text",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


@dataclass(frozen=True)
class InputFile:
    """An input file, and how to read it. `examine` finds that out."""

    file: Path
    kind: str
    options: ReadOptions = DEFAULTS
    encoding: str = UTF_8
    text_column: str = "text"
    words_column: str | None = None
    """Where a file has words and no text. Reading then joins the words, as `text_column`."""
    header: Header | None = None
    dialect: CsvDialect | None = None
    sheet: str = ""

    def place(self, number: int) -> str:
        """How a message names the entry with this number."""
        units = {"spacy": "document", "parquet": "row", "excel": "row", "json": "item"}
        return f"{self.file}, {units.get(self.kind, 'line')} {number}"


def suffix_of(file: Path) -> str:
    """The suffix in lower case, without a last `.gz`: ".jsonl" for `a.JSONL.gz`."""
    return (Path(file.stem) if is_gzipped(file) else file).suffix.lower()


def examine(file: Path, options: ReadOptions = DEFAULTS) -> InputFile:
    """Find out how to read a file. The error says what the file is, if it cannot be read."""
    named, stated = KINDS.get(suffix_of(file)), FORMATS.get(options.input_format or "")
    kind = named if named in BINARY_KINDS else stated or named
    source = InputFile(file, kind or "lines", options, text_column=options.text_column or "text")
    if kind == "parquet":
        return _with_columns(source, str(file), open_parquet(file).schema_arrow.names)
    if kind == "spacy":
        return source
    if not file.is_file():  # A pipe can be read only once.
        if kind in ("csv", "excel"):
            raise ListenersError(f"{file} is a pipe, and a table is read twice. Save it first.")
        return replace(source, encoding=encoding_of(file, options.encoding or UTF_8))
    if kind == "excel":
        sheet, header = examine_workbook(file, options)
        source = replace(source, sheet=sheet, header=header)
        return _with_columns(source, source.place(header.number), header.columns)
    source = replace(source, encoding=encoding_of(file, options.encoding))
    return _examine_text(source, named, stated)


def _examine_text(source: InputFile, named: str | None, stated: str | None) -> InputFile:
    file, options = source.file, source.options
    head = _read_head(file, source.encoding)
    lines = [line.lstrip(BOM).strip() for line in re.split("\r\n?|\n", head, maxsplit=HEAD_LINES)]
    lines = list(filter(None, lines[:HEAD_LINES]))
    records = [each for each in map(parse_record, lines) if each is not None]
    is_array = re.match(r'\s*\[\s*(\{\s*"|\[\s*"|]\s*$)', head) and parse_record(lines[0]) is None
    is_json = is_array or named == "jsonl" or (lines and 2 * len(records) >= len(lines))
    kind = stated or ("jsonl" if is_json else _recognise(source, named, lines))
    if kind == "jsonl" and is_array:
        items = (as_record(item) for _, item in array_items(file, source.encoding))
        kind, records = "json", list(filter(None, islice(items, 1)))
    elif kind == "jsonl":
        _check_json_lines(file, lines, len(records))
    elif kind == "csv":
        dialect, header = examine_csv(file, source.encoding, options)
        source = replace(source, kind=kind, dialect=dialect, header=header)
        return _with_columns(source, source.place(header.number), header.columns)
    source = replace(source, kind=kind)
    keys = list(dict.fromkeys(key for record in records for key in record))
    return _with_columns(source, str(file), keys) if keys and kind.startswith("json") else source


def _recognise(source: InputFile, named: str | None, lines: list[str]) -> str:
    """The kind of a text file that is not JSON. `named` is the kind that its suffix promises."""
    first = lines[0] if lines else ""
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", first)]
    # A stored annotation job resumes only if its `.txt` files are still told from tables this way.
    is_prose = any(len(cell.split()) > 2 for cell in cells) or re.search("[,;] |[.!?]$", first)
    has_header = len(cells) > 1 and not is_prose and bool(text_columns(cells, source.options))
    if named == "conll" or (not has_header and (is_conllu(lines) or is_columns(lines))):
        return "conll"
    if named == "csv" or has_header:
        return "csv"
    if not named or first == "{":
        raise ListenersError(
            f"{source.file} has no clear format. Its first line is {first!r:.40}. Set "
            f"{option('input_format')} to csv for a table, or to lines for a document a line."
        )
    return "paragraphs" if is_wrapped(source.file, source.encoding) else "lines"


def _with_columns(source: InputFile, where: str, columns: list[str]) -> InputFile:
    column = find_text_column(where, columns, source.options)
    if word_columns([column]) and "text" not in columns and not source.options.text_column:
        return replace(source, words_column=column)
    return replace(source, text_column=column)


def _read_head(file: Path, encoding: str) -> str:
    """The start of a text file. Any other file is an error."""
    with open_bytes(file) as stream:
        head = stream.read(HEAD_BYTES)
    for signature, truth in SIGNATURES.items():
        if head.startswith(signature):
            raise ListenersError(f"{file} is {truth}.")
    text = head.decode(encoding, "replace")
    # UTF-16 and UTF-32 have a NUL byte in every line break and every ASCII letter.
    if text.count("\0") >= max(2, text.count("\n")) and '{"' not in text:
        raise ListenersError(
            f"{file} is binary, or UTF-16 without a BOM. Save it as UTF-8 text, or set "
            f"{option('encoding')}."
        )
    return text


def _check_json_lines(file: Path, lines: list[str], n_records: int) -> None:
    """Refuse a file that isn't JSON lines at all. Some bad lines are reported one by one."""
    if 2 * n_records >= len(lines):
        return
    if lines[0] == "{":
        raise NoTextError(
            f"{file} is JSON that is indented over many lines. Write an array of objects, or one "
            "object a line, as `jq -c .` does."
        )
    if not any(line.startswith("{") for line in lines):
        raise NoTextError(
            f"{file} is not JSON with one object for each text. It starts with {lines[0]!r:.40}. "
            f"Set {option('input_format')} to csv for a table, or to lines for a document a line."
        )
