"""Opening a file as bytes or as text, plain or gzipped, and walking through its lines."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from ..errors import ListenersError

MAX_LINE = 10_000_000
"""The longest line, in characters. spaCy's own limit for a text is a tenth of it."""
UTF_8 = "utf-8-sig"
BOM = "\ufeff"


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


@contextmanager
def open_bytes(file: Path) -> Iterator[Any]:
    """Open a file for reading, and unpack it on the way if its name ends in `.gz`."""
    try:
        with gzip.open(file) if is_gzipped(file) else file.open("rb") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ListenersError(
            f"{file} is cut short or damaged, or is not gzip ({error}). Copy it again."
        ) from error


def encoding_of(head: bytes) -> str:
    """The encoding of a file that starts with these bytes: a form of Unicode, or cp1252."""
    encoding = json.detect_encoding(head)  # This goes by the BOM, or by where the NUL bytes are.
    if encoding != "utf-8":
        return encoding
    # The detector takes some valid UTF-8 for cp1252, so it judges only files that have none.
    if head.isascii() or not head.decode(errors="ignore").isascii():
        return UTF_8
    return "cp1252" if charset_normalizer.from_bytes(head, cp_isolation=["cp1252"]) else UTF_8


@contextmanager
def open_text(file: Path, encoding: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Open a file as text. Bad bytes pass as surrogates, so that an error can name their line."""
    with open_bytes(file) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
        except UnicodeError as error:
            raise ListenersError(f"{file} is not valid {encoding}. Save it as UTF-8.") from error


def check_text(text: str) -> str:
    """Give back the text, unless it holds bytes that could not be decoded."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ListenersError("It is not valid Unicode. Save the file as UTF-8.") from error
    return text


def whole_lines(stream: TextIO, first: int = 1) -> Iterator[tuple[int, str]]:
    """Every line with its line break, numbered from `first`."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 1), ""), first):
        if len(line) > MAX_LINE:
            raise ListenersError(
                f"{stream.name}, line {number} has over {MAX_LINE:,} characters. Put each "
                "document on a line of its own."
            )
        yield number, line


def lines_of(stream: TextIO, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, without their line breaks, and numbered from `first`."""
    for number, line in whole_lines(stream, first):
        if not line.isspace():
            yield number, line.removesuffix("\n")


def without_bom(line: str) -> str:
    """Drop the BOM that starts a line where files were joined. A blank rest becomes ""."""
    line = line.lstrip(BOM)
    return "" if line.isspace() else line


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put a place, such as "a.csv, line 3", before the message of an error in the block."""
    try:
        yield
    except ListenersError as error:
        raise ListenersError(f"{place}: {error}") from error
