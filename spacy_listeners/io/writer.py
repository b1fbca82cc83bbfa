"""The base class of the output formats, and what a writer is given."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from spacy.tokens import Doc

from .results import Result

JSON = "json"
"""The type of a column whose values are nested or of mixed types."""


@dataclass(frozen=True)
class OutputColumns:
    """The input's columns, each with its Arrow type or `JSON`, and the columns of results."""

    given: dict[str, Any]
    results: dict[str, Result]


class Annotated(NamedTuple):
    doc: Doc
    place: str
    """The input's file and number, as in "texts.csv:7"."""
    fields: dict[str, Any]
    """The input's columns, with the text."""

    def others(self) -> dict[str, str]:
        """The input's columns apart from the text, as strings, where they aren't empty."""
        text = self.doc.text
        return {k: to_text(v) for k, v in self.fields.items() if v not in (text, "", None)}


class Writer(ABC):
    """Writes one file to `stream`. Each document is encoded by itself, so only it can fail."""

    is_table: ClassVar[bool] = False
    """Whether the format needs the input's columns in `columns.given`."""
    start: ClassVar[bytes] = b""
    end: ClassVar[bytes] = b""

    def __init__(self, stream: BinaryIO, columns: OutputColumns) -> None:
        self.stream = stream
        self.columns = columns
        stream.write(self.start)

    @abstractmethod
    def encode(self, item: Annotated) -> Any:
        """Encode a document for `write`. Raise `ValueError` if the format cannot hold it."""

    def write(self, encoded: list[Any]) -> None:
        self.stream.writelines(encoded)

    def close(self) -> None:
        self.stream.write(self.end)

    @staticmethod
    @abstractmethod
    def count(file: Path) -> int | None:
        """How many documents a file of this format holds, or `None` if the file is damaged."""


def to_json(value: Any) -> str:
    """One line of valid JSON. Dates and the like become strings, and NaN becomes null."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_finite(value))


def to_text(value: Any) -> str:
    """A value for a cell: JSON if it is nested, a truth value or a number, and else a string."""
    is_json = isinstance(value, dict | list | tuple | int | float)
    return to_json(value) if is_json else "" if value is None else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
