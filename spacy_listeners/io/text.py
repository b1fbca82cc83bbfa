"""Opening a file as bytes or as text, plain or gzipped, and walking through its lines."""

import codecs
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any, TextIO

from ..errors import ListenersError
from .options import option

MAX_LINE = 10_000_000
"""The longest line or cell, in characters. spaCy's own limit for a text is a tenth of it."""
UTF_8 = "utf-8-sig"
BOM = "\ufeff"
SAVE_AS_UTF_8 = f"Save the file as UTF-8, or set {option('encoding')}."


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


def encoding_of(file: Path, stated: str | None) -> str:
    """The `stated` encoding, or else the detected one. For UTF-8, reading will drop a BOM."""
    if not stated:
        import chardet

        # chardet scores only the first 16 KB of its input, and no option changes that. So it gets
        # only the lines in which encodings differ, however late in the file those come.
        with open_bytes(file) as stream:
            lines = iter(partial(stream.readline, 1024), b"")
            sample = b"".join(islice((x for x in lines if not x.isascii() or b"\0" in x), 1000))
        # One damaged byte would make chardet read all of a UTF-8 file in a code page.
        valid = sample.decode(errors="ignore")
        if sum(not char.isascii() for char in valid) >= len(sample) - len(valid.encode()):
            sample = valid.encode()
        era = chardet.EncodingEra.MODERN_WEB
        stated = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
    name = codecs.lookup(stated or UTF_8).name
    return UTF_8 if name == "utf-8" else name


@contextmanager
def open_text(file: Path, encoding: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Open a file as text. Bad bytes pass as surrogates, so that an error can name their line."""
    with open_bytes(file) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
        except UnicodeError as error:
            raise ListenersError(f"{file} is not valid {encoding}. {SAVE_AS_UTF_8}") from error


def check_text(text: str) -> str:
    """Give back the text, unless it holds bytes that could not be decoded."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ListenersError(f"The text is not valid Unicode. {SAVE_AS_UTF_8}") from error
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


def is_wrapped(file: Path, encoding: str) -> bool:
    """Whether plain text has blank lines between paragraphs, whose lines are wrapped at a width.

    A wrapped line ends in mid-sentence, where the next word would pass that width.
    """
    reaches: Counter[int] = Counter()  # How long such lines would be with the next word.
    lengths: Counter[int] = Counter()
    n_gaps = 0
    with open_text(file, encoding) as stream:
        for (number, line), (following, rest) in pairwise(lines_of(stream)):
            if following > number + 1:
                n_gaps += 1
                continue
            lengths[len(line := line.rstrip())] += 1
            if not line.endswith((".", "!", "?")):
                reaches[len(line) + 1 + len(rest.split(None, 1)[0])] += 1
    # A few lines, such as those with a URL, may be longer than the width.
    longest_first = (n for n in sorted(lengths, reverse=True) for _ in range(lengths[n]))
    width = next(islice(longest_first, lengths.total() // 20, None), 0)
    n_wrapped = sum(count for reach, count in reaches.items() if reach > 0.9 * width)
    return bool(n_gaps) and 40 <= width <= 132 and n_wrapped > 0.6 * lengths.total()


def paragraphs_of(file: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The text between blank lines, with a space for each line break, and its first line."""
    with open_text(file, encoding) as stream:
        lines = ((number, without_bom(line).strip()) for number, line in whole_lines(stream))
        for has_text, group in groupby(lines, lambda pair: bool(pair[1])):
            if has_text:
                numbers, texts = zip(*group, strict=True)
                yield numbers[0], " ".join(texts)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put a place, such as "a.csv, line 3", before the message of an error in the block."""
    try:
        yield
    except ListenersError as error:
        raise ListenersError(f"{place}: {error}") from error
