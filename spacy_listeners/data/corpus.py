"""Reading the documents that users pass to a command, one at a time."""

import json
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ..errors import ListenersError

MAX_LINE = 10_000_000
"""In characters. spaCy's own limit for a text is a tenth of it."""


def find_files(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The file itself, or those below a folder that have one of the suffixes and aren't hidden."""
    if not path.exists():
        raise ListenersError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in suffixes
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise ListenersError(f"{path} holds no {' or '.join(suffixes)} file. Check the path.")
    return files


def read_corpus(path: Path) -> Iterator[str | Doc]:
    """The documents of `.spacy` files, the `text` of each JSONL line, or each line of a text."""
    empty = True
    for file in find_files(path, (".spacy", ".jsonl", ".txt")):
        for document in _read_file(file):
            empty = False
            yield document
    if empty:
        raise ListenersError(f"{path} holds no documents. Check the path.")


def read_texts(path: Path) -> list[str]:
    return [each if isinstance(each, str) else each.text for each in read_corpus(path)]


def _read_file(file: Path) -> Iterator[str | Doc]:
    suffix = file.suffix.lower()
    if suffix == ".spacy":
        yield from read_doc_bin(file).get_docs(Vocab())
        return
    if suffix not in (".jsonl", ".json", ".ndjson", ".txt", ".text", ""):
        raise ListenersError(
            f"{file} is not .spacy, .jsonl or .txt. Convert it, or if it has one document a line, "
            "rename it to .txt."
        )
    with open_text(file) as stream:
        for number, line in lines_of(stream):
            try:
                yield parse_record(line)["text"] if "json" in suffix else check_text(line)
            except ListenersError as error:
                raise ListenersError(f"{file}, line {number}: {error}") from error


def read_doc_bin(file: Path) -> DocBin:
    try:
        return DocBin(store_user_data=True).from_disk(file)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise ListenersError(
            f"{file} is damaged, or is not a DocBin. Write it again, as `spacy convert` does."
        ) from error


def open_text(file: Path) -> TextIO:
    """Bad bytes are left for `check_text`, which lets the caller name their line."""
    return file.open(encoding="utf-8-sig", errors="surrogateescape")


def lines_of(stream: TextIO, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, with their numbers."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 1), ""), first):
        if len(line) > MAX_LINE:
            raise ListenersError(
                f"{stream.name}, line {number} has over {MAX_LINE:,} characters. Put each "
                "document on a line of its own."
            )
        if not line.isspace():
            yield number, line.removesuffix("\n")


def parse_record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(check_text(line))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ListenersError(
            f"It is not JSON ({getattr(error, 'msg', 'too deep')}). Write one object a line."
        ) from error
    return check_record(record)


def check_record(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise ListenersError('It has no string under "text". Write {"text": "..."}.')
    check_text(record["text"])
    return record


def check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ListenersError("It is not valid Unicode. Save the file as UTF-8.") from error
    return text
