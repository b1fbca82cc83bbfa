"""The kinds of input file, and `InputFile`: what a file's name and its first lines say about it."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..errors import ListenersError
from .conll import is_columns, is_conllu
from .csv_file import Table, find_table
from .json_file import as_record, parse_record
from .options import DEFAULTS, NoTextError, ReadOptions, find_text_column, text_columns
from .parquet import open_parquet
from .text import BOM, UTF_8, encoding_of, is_gzipped, open_bytes

Kind = Literal["spacy", "parquet", "jsonl", "array", "csv", "conll", "txt"]
KINDS: dict[str, Kind] = {
    ".spacy": "spacy",
    ".parquet": "parquet",
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".conllu", ".conll", ".iob", ".iob2", ".bio"], "conll"),
    **dict.fromkeys([".txt", ".text", ""], "txt"),
}
"""What a suffix promises. The content of a text file can overrule it."""
HEAD_BYTES, HEAD_LINES = 2**22, 200
"""How much of a file's start decides its encoding, and how much decides its kind."""
SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip. Unpack it, or end its name in .gz",
    b"PK\x03\x04": "a zip archive or an Office document. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV",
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
    kind: Kind
    encoding: str = UTF_8
    text_column: str = "text"
    table: Table | None = None
    """The layout of a CSV file."""
    options: ReadOptions = DEFAULTS

    def place(self, number: int) -> str:
        """How a message names the entry with this number."""
        unit = {"spacy": "document", "parquet": "row", "array": "item"}.get(self.kind, "line")
        return f"{self.file}, {unit} {number}"


def suffix_of(file: Path) -> str:
    """The suffix in lower case, without a last `.gz`: ".jsonl" for `a.JSONL.gz`."""
    return (Path(file.stem) if is_gzipped(file) else file).suffix.lower()


def examine(file: Path, options: ReadOptions = DEFAULTS) -> InputFile:
    """Find out how to read a file. The error says what it is, if it cannot be read."""
    named = KINDS.get(suffix_of(file))
    source = InputFile(file, named or "txt", options=options)
    if named == "parquet":
        columns = open_parquet(file).schema_arrow.names
        return replace(source, text_column=find_text_column(str(file), columns, options))
    if named == "spacy" or not file.is_file():  # A pipe can be read only once.
        if named == "csv":
            raise ListenersError(f"{file} is a pipe, and a table is read twice. Save it first.")
        return replace(source, text_column=options.text_column or "text")

    encoding, head = _read_head(file)
    lines = [line.lstrip(BOM).strip() for line in re.split("\r\n?|\n", head, maxsplit=HEAD_LINES)]
    lines = list(filter(None, lines[:HEAD_LINES]))
    source = replace(source, encoding=options.encoding or encoding)
    if options.input_format in ("conll", "conllu"):
        return replace(source, kind="conll")
    records = [each for each in map(parse_record, lines) if each is not None]
    if _is_array(head, lines) and parse_record(lines[0]) is None:
        return replace(source, kind="array", text_column=_text_key(file, _first(head), options))
    if named == "jsonl" or (lines and 2 * len(records) >= len(lines)):
        _check_json_lines(file, lines, len(records))
        return replace(source, kind="jsonl", text_column=_text_key(file, records, options))
    if named == "conll" or is_conllu(lines) or (is_columns(lines) and not _has_header(lines)):
        return replace(source, kind="conll")
    if named == "csv" or (lines and _has_header(lines, options)):
        table = find_table(file, encoding, options)
        column = find_text_column(f"{file}, line {table.header_line}", table.columns, options)
        return replace(source, kind="csv", table=table, text_column=column)
    if lines[:1] == ["{"] or not named:
        raise ListenersError(
            f"{file} is not a table, JSON lines, a JSON array, CoNLL, .spacy or .parquet. Convert "
            "it, or if it has one document a line, rename it to .txt."
        )
    return source


def _read_head(file: Path) -> tuple[str, str]:
    """A text file's encoding, and its start."""
    with open_bytes(file) as stream:
        head = stream.read(HEAD_BYTES)
    for signature, truth in SIGNATURES.items():
        if head.startswith(signature):
            raise ListenersError(f"{file} is {truth}.")
    # NUL bytes at the start of a damaged file would pass for UTF-32.
    encoding = encoding_of(head) if head[:4].strip(b"\0") else UTF_8
    text = head.decode(encoding, "replace")
    # UTF-16 and UTF-32 have a NUL byte in every line break and every ASCII letter.
    if text.count("\0") >= max(2, text.count("\n")) and '{"' not in text:
        raise ListenersError(f"{file} is binary, or UTF-16 without a BOM. Save it as UTF-8 text.")
    return encoding, text


def _is_array(head: str, lines: list[str]) -> bool:
    return bool(lines and re.match(r'\s*\[\s*(\{\s*"|\[\s*"|]\s*$)', head))


def _first(array: str) -> list[dict[str, Any]]:
    """A list of the first record of a JSON array, which is empty if that cannot be read."""
    try:
        record = as_record(json.JSONDecoder().raw_decode(array.lstrip()[1:].lstrip())[0])
    except (ValueError, RecursionError):
        return []
    return [record] if record else []


def _text_key(file: Path, records: list[dict[str, Any]], options: ReadOptions) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    return find_text_column(str(file), keys, options) if keys else options.text_column or "text"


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
            "Rename it to .csv if it is a table, or to .txt if it has one document a line."
        )


def _has_header(lines: list[str], options: ReadOptions = DEFAULTS) -> bool:
    """Whether the first line names several columns, of which one is for text."""
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", lines[0])]
    is_prose = any(len(cell.split()) > 2 for cell in cells) or re.search("[,;] |[.!?]$", lines[0])
    return len(cells) > 1 and not is_prose and bool(text_columns(cells, options))
