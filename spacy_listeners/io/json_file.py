"""Reading JSON lines and JSON arrays, and writing JSON lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from ..errors import ListenersError
from .text import open_text
from .writer import Annotated, Writer, to_json


def parse_record(line: str) -> dict[str, Any] | None:
    """The fields on a line of JSON, or `None` if it holds no record."""
    try:
        return as_record(json.loads(line))
    except (ValueError, RecursionError):
        return None


def as_record(value: Any) -> dict[str, Any] | None:
    """The fields of a JSON object, or of a pair `[text, {"entities": ...}]` as spaCy 2 had them.

    A task of Label Studio has its text one level down, in `data`.
    """
    match value:
        case {"data": dict(data), **others} if "text" not in others and "annotations" in others:
            return {str(key): each for key, each in (others | data).items()}
        case dict():
            return value
        case [str(text), dict(fields)]:
            return {"text": text, **fields}
    return None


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
                f"{file}, after item {number}: The file is not valid JSON ({why}). Mend it."
            ) from error


def _with_floats(value: Any) -> Any:
    """Turn decimals into floats. ijson's own option for that refuses integers past 64 bits."""
    if isinstance(value, dict):
        return {key: _with_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return value if isinstance(value, str | int | None) else float(value)


class JsonlWriter(Writer):
    is_table = True

    def encode(self, item: Annotated) -> bytes:
        found = {name: result.of(item.doc) for name, result in self.columns.results.items()}
        return f"{to_json(item.fields | found)}\n".encode()

    @staticmethod
    def count(file: Path) -> int | None:
        return file.read_bytes().count(b"}\n")
