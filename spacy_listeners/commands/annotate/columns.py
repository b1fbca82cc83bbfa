"""The columns of the output, which must be known before its first row is written."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ...errors import ListenersError
from ...io.corpus import Entry, read_entries, to_record
from ...io.kinds import PLAIN_KINDS, InputFile
from ...io.parquet import open_parquet
from ...io.results import Result
from ...io.writer import JSON, OutputColumns

TYPES = {str: "string", bool: "bool", int: "int64", float: "double"}


def find_columns(sources: list[InputFile], results: dict[str, Result]) -> OutputColumns:
    """The input's columns and the results'. A result whose name is taken gets "predicted_"."""
    found: defaultdict[str, set[Any]] = defaultdict(set)
    for source in sources:
        if source.kind == "parquet":
            for field in open_parquet(source.file).schema_arrow:
                is_plain = str(field.type) in TYPES.values()
                found[field.name].add(str(field.type) if is_plain else field.type)
        elif source.header:
            for name in source.header.columns:
                found[name].add("string")
        elif source.kind not in ("conll", *PLAIN_KINDS):
            for _, entry in read_entries(source, Vocab()):
                with suppress(ListenersError):  # A bad entry is reported later, as a reject.
                    for name, value in fields_of(entry, source.text_column).items():
                        found[name].add(_type_of(value))
        if source.words_column or source.kind in ("conll", *PLAIN_KINDS):
            found[source.text_column].add("string")
    named: dict[str, Result] = {}
    for name, result in results.items():
        while name in found or name in named:
            name = f"predicted_{name}"
        named[name] = result
    return OutputColumns({name: _common(types - {None}) for name, types in found.items()}, named)


def fields_of(entry: Entry, text_column: str) -> dict[str, Any]:
    """An entry's columns. Those of a `Doc` are its text and the plain keys of its `user_data`."""
    if not isinstance(entry, Doc):
        return to_record(entry, text_column)
    return {k: v for k, v in entry.user_data.items() if isinstance(k, str)} | {"text": entry.text}


def _type_of(value: Any) -> str | None:
    if value is None:
        return None
    if type(value) is int and abs(value) > 2**53:  # A double cannot hold such an integer exactly.
        return "large" if -(2**63) <= value < 2**63 else JSON
    return TYPES.get(type(value), JSON)


def _common(types: set[Any]) -> Any:
    """The one type that holds the values of all these types."""
    for wide, narrow in (("string", "string"), ("int64", "large"), ("double", "int64")):
        if types <= {wide, narrow}:
            return wide
    return types.pop() if len(types) == 1 else JSON
