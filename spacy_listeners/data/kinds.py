"""The kinds of input file: what a name promises, and what the file is if it breaks that promise."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from ..errors import ListenersError

Kind = Literal["spacy", "parquet", "jsonl", "txt"]
KINDS: dict[str, Kind] = {
    ".spacy": "spacy",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".txt": "txt",
    ".text": "txt",
}
HEAD_BYTES = 2**16
"""How much of a file's start is looked at to say what it is."""
SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip. Unpack it, or end its name in .gz",
    b"PK\x03\x04": "a zip archive or an Office document. Unpack it, or export its text",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ\0": "compressed with xz. Unpack it",
    b"PAR1\x15": "Parquet. End its name in .parquet",
    b"%PDF-": "a PDF. Export its text",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
WRITE_JSONL = 'Convert it to JSONL, with one {"text": "..."} on each line'


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def suffix_of(file: Path) -> str:
    """The suffix in lower case, without a last `.gz`: ".jsonl" for `a.JSONL.gz`."""
    return (Path(file.stem) if is_gzipped(file) else file).suffix.lower()


def kind_of(file: Path) -> Kind:
    """The kind that the file's name promises. A name with no suffix, such as a pipe's, is text."""
    suffix = suffix_of(file) or ".txt"
    if suffix in (".csv", ".tsv"):
        raise ListenersError(f"{file} is a {suffix[1:].upper()} table. {WRITE_JSONL}.")
    if suffix not in KINDS:
        raise ListenersError(
            f"{file} is not .spacy, .jsonl, .parquet or .txt, plain or as .gz. Convert it, or if "
            "it has one document a line, rename it to .txt."
        )
    return KINDS[suffix]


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


@contextmanager
def open_text(file: Path) -> Iterator[io.TextIOWrapper]:
    """Open a file as UTF-8. Bad bytes pass as surrogates, so that an error can name their line."""
    with open_bytes(file) as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def check_kind(file: Path) -> None:
    """Refuse a file that is not what its name promises, and say what it is."""
    if truth := wrong_kind(file):
        raise ListenersError(f"{file} is {truth}.")


def wrong_kind(file: Path) -> str | None:
    """What a text or JSONL file really is and what to do, or `None` if it looks right.

    This only chooses a message, never a way to read the file. A JSONL file with some bad lines
    looks right, because those are reported one by one.
    """
    kind = kind_of(file)
    if kind not in ("jsonl", "txt") or not file.is_file():  # A pipe can be read only once.
        return None
    with open_bytes(file) as stream:
        head = stream.read(HEAD_BYTES)
    for signature, truth in SIGNATURES.items():
        if head.startswith(signature):
            return truth
    lines = [line.decode("utf-8-sig", "replace").strip() for line in head.splitlines()[:100]]
    lines = list(filter(None, lines))
    n_objects = sum(isinstance(_json(line), dict) for line in lines)
    # UTF-16 and UTF-32 have a NUL byte in every line break and every ASCII letter.
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or (
        not n_objects and head.count(0) >= max(2, head.count(b"\n"))
    ):
        return "UTF-16, UTF-32 or binary, and not UTF-8. Save it as UTF-8 text"
    if kind == "txt" or not lines or 2 * n_objects >= len(lines):
        return None
    if lines[0].startswith("["):
        return f"a JSON array. {WRITE_JSONL}, as `jq -c '.[]'` does"
    if lines[0] == "{":
        return f"JSON that is indented over many lines. {WRITE_JSONL}, as `jq -c .` does"
    if any(line.startswith("{") for line in lines):
        return None
    if any(separator in lines[0] for separator in ",;\t"):
        return f"a CSV table or plain text, and not JSON. {WRITE_JSONL}"
    return "not JSON. If it has one document a line, rename it to .txt"


def _json(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
