"""The one reader of users' files. It streams a file's entries, and turns an entry into a record."""

import json
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ..compat.doc_bin import slice_doc_bin
from ..errors import ListenersError
from .finding import find_inputs
from .kinds import check_kind, is_gzipped, kind_of, open_bytes, open_text

MAX_LINE = 10_000_000
"""The longest line, in characters. spaCy's own limit for a text is a tenth of it."""
BOM = "\ufeff"

Entry = str | dict[str, Any] | Doc
"""One document as its file has it: a JSONL line, a Parquet row or a text's line, or a `Doc`."""


def read_corpus(path: Path) -> Iterator[str | Doc]:
    """Each document of a file or a folder: a `Doc` from `.spacy`, and else its text.

    The first bad entry is an error that names its file and its line.
    """
    empty = True
    for file in find_inputs(path, ("spacy", "jsonl", "txt")):
        check_kind(file)
        for number, entry in read_entries(file, Vocab()):
            try:
                document = entry if isinstance(entry, Doc) else to_record(entry)["text"]
            except ListenersError as error:
                unit = "row" if kind_of(file) == "parquet" else "line"
                raise ListenersError(f"{file}, {unit} {number}: {error}") from error
            empty = False
            yield document
    if empty:
        raise ListenersError(f"{path} holds no documents. Check the path.")


def read_texts(path: Path) -> list[str]:
    """The texts of all documents of a file or a folder."""
    return [each if isinstance(each, str) else each.text for each in read_corpus(path)]


def read_entries(
    file: Path, vocab: Vocab, first: int = 1, seek: int = 0
) -> Iterator[tuple[int, Entry]]:
    """A file's entries, each with the number of its line, row or document, counted from 1.

    Entries are not checked here, so the caller decides what a bad one means: see `to_record`.
    Reading starts at number `first`. In a file of lines, `seek` must be where that line starts.
    """
    kind = kind_of(file)
    if kind == "spacy":
        rest = slice_doc_bin(read_doc_bin(file), slice(first - 1, None))
        yield from enumerate(rest.get_docs(vocab), first)
    elif kind == "parquet":
        yield from enumerate(_rows(file, first - 1), first)
    else:
        with open_text(file) as stream:
            if seek:
                stream.seek(seek)
            for number, line in lines_of(stream, first):
                if line := without_bom(line):
                    yield number, line if kind == "jsonl" else {"text": line}


def to_record(entry: str | dict[str, Any]) -> dict[str, Any]:
    """The entry's fields, with valid text under "text". Otherwise the error says what is wrong."""
    record = entry
    if isinstance(entry, str):
        check_text(entry)
        try:
            record = json.loads(entry)
        except (ValueError, RecursionError) as error:
            raise ListenersError(
                f"It is not JSON ({getattr(error, 'msg', 'too large')}). Write one object a line."
            ) from error
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise ListenersError('It has no string under "text". Write {"text": "..."}.')
    check_text(record["text"])
    return record


def check_text(text: str) -> str:
    """Give back the text, unless it holds bytes that were not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ListenersError("It is not valid Unicode. Save the file as UTF-8.") from error
    return text


def lines_of(stream: TextIO, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, without their line breaks, and numbered from `first`."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 1), ""), first):
        if len(line) > MAX_LINE:
            raise ListenersError(
                f"{stream.name}, line {number} has over {MAX_LINE:,} characters. Put each "
                "document on a line of its own."
            )
        if not line.isspace():
            yield number, line.removesuffix("\n")


def without_bom(line: str) -> str:
    """Drop the BOM that starts a line where files were joined. A blank rest becomes ""."""
    line = line.lstrip(BOM)
    return "" if line.isspace() else line


def read_doc_bin(file: Path) -> DocBin:
    """A `.spacy` file with its `user_data`. The format can only be read whole."""
    with open_bytes(file) as stream:
        data = stream.read()
    try:
        return DocBin(store_user_data=True).from_bytes(data)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise ListenersError(
            f"{file} is damaged, or is not a DocBin. Write it again, as `spacy convert` does."
        ) from error


def open_parquet(file: Path) -> Any:
    """A `pyarrow.parquet.ParquetFile` that has a column "text"."""
    if is_gzipped(file):
        raise ListenersError(f"{file} is Parquet named .gz. Unpack it, or else drop the .gz.")
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ListenersError(f"Reading {file} needs pyarrow. Run `pip install pyarrow`.") from error
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise ListenersError(f"{file} is damaged, or is not Parquet. Write it again.") from error
    if "text" not in (names := table.schema_arrow.names):
        raise ListenersError(f'{file} has no column "text". Rename one of: {", ".join(names)}.')
    return table


def _rows(file: Path, skip: int) -> Iterator[dict[str, Any]]:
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
