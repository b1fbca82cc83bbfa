"""Streaming a file's entries in any format, and checking that an entry has a text."""

import json
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..compat.spacy_private import slice_doc_bin
from ..errors import ListenersError
from .cells import to_list
from .conll import read_conll
from .csv_file import csv_rows
from .doc_bin import read_doc_bin
from .finding import find_sources
from .header import BadRow
from .json_file import array_items, as_record, parse_record
from .kinds import InputFile
from .options import DEFAULTS, ReadOptions
from .parquet import parquet_rows
from .text import check_text, lines_of, naming, open_text, paragraphs_of, without_bom
from .workbook import sheet_rows

Entry = str | dict[str, Any] | BadRow | Doc
"""One document as its file has it: a line of JSON, the fields of a row, or a `Doc`."""


def read_corpus(path: Path, options: ReadOptions = DEFAULTS) -> Iterator[str | Doc]:
    """Each document of a file or a folder: a `Doc` if its file has tokens, and else its text.

    The first bad entry is an error that names its file and its line.
    """
    empty = True
    for source in find_sources(path, options):
        for number, entry in read_entries(source, Vocab()):
            if not isinstance(entry, Doc):
                with naming(source.place(number)):
                    entry = to_record(entry, source.text_column)[source.text_column]
            empty = False
            yield entry
    if empty:
        raise ListenersError(f"{path} holds no documents. Check the path.")


def read_texts(path: Path, options: ReadOptions = DEFAULTS) -> list[str]:
    """The texts of all documents of a file or a folder."""
    return [each if isinstance(each, str) else each.text for each in read_corpus(path, options)]


def read_entries(
    source: InputFile, vocab: Vocab, first: int = 1, seek: int = 0
) -> Iterator[tuple[int, Entry]]:
    """A file's entries, each with the number of its line, row or document, counted from 1.

    Entries are not checked here, so the caller decides what a bad one means: see `to_record`.
    Reading starts at number `first`. In JSON lines and plain text, `seek` must be its position.
    """
    file, encoding = source.file, source.encoding
    entries: Iterator[tuple[int, Entry]]
    if source.kind == "spacy":
        rest = slice_doc_bin(read_doc_bin(file), slice(first - 1, None))
        entries = enumerate(rest.get_docs(vocab), first)
    elif source.kind == "parquet":
        entries = enumerate(parquet_rows(file, first - 1), first)
    elif source.kind == "conll":
        entries = read_conll(file, encoding, source.options, vocab)
    elif source.kind == "json":
        items = array_items(file, encoding)
        entries = ((number, as_record(item) or json.dumps(item)) for number, item in items)
    elif source.header and source.dialect:
        entries = source.header.records(csv_rows(file, encoding, source.dialect, source.header))
    elif source.header:
        entries = source.header.records(sheet_rows(file, source.sheet, source.header))
    elif source.kind == "paragraphs":
        entries = ((n, {source.text_column: text}) for n, text in paragraphs_of(file, encoding))
    else:
        entries = _read_lines(source, first, seek)
    if words := source.words_column:
        entries = ((number, _with_text(entry, words)) for number, entry in entries)
    return dropwhile(lambda pair: pair[0] < first, entries)


def _with_text(entry: Entry, words_column: str) -> Entry:
    record = parse_record(entry) if isinstance(entry, str) else entry
    if not isinstance(record, dict) or record.get(words_column) is None:
        return entry
    return record | {"text": " ".join(map(str, to_list(record[words_column])))}


def _read_lines(source: InputFile, first: int, seek: int) -> Iterator[tuple[int, Entry]]:
    # A pipe cannot be examined beforehand, so its first line decides whether it is JSON.
    is_known = source.file.is_file() or source.options.input_format
    is_json = source.kind == "jsonl" or (False if is_known else None)
    with open_text(source.file, source.encoding) as stream:
        if seek:
            stream.seek(seek)
        for number, line in lines_of(stream, first):
            if line := without_bom(line):
                is_json = parse_record(line) is not None if is_json is None else is_json
                yield number, line if is_json else {source.text_column: line}


def to_record(entry: str | dict[str, Any] | BadRow, text_column: str = "text") -> dict[str, Any]:
    """The entry's fields, with valid text in `text_column`. A bad entry raises an error."""
    if isinstance(entry, BadRow):
        raise ListenersError(entry.reason)
    record: Any = entry
    if isinstance(entry, str):
        check_text(entry)
        try:
            record = as_record(json.loads(entry))
        except (ValueError, RecursionError) as error:
            raise ListenersError(
                f"It is not JSON ({getattr(error, 'msg', 'too large')}). Write one object a line."
            ) from error
    if record is None or not isinstance(record.get(text_column), str):
        raise ListenersError(
            f'It has no string under "{text_column}". Write {{"{text_column}": "..."}}.'
        )
    check_text(record[text_column])
    return record
