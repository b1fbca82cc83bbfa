"""Reading and writing Parquet files, which needs pyarrow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import ListenersError
from .results import TOKEN_FIELDS
from .text import is_gzipped
from .writer import JSON, Annotated, OutputColumns, Writer, to_text

ROW_GROUP_BYTES = 2**23


def import_pyarrow(file: Path) -> Any:
    """`pyarrow` with its `parquet` module, which only a Parquet `file` needs."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ListenersError(f"{file} needs pyarrow. Run `pip install pyarrow`.") from error
    return pyarrow


def open_parquet(file: Path) -> Any:
    """Open the file as a `pyarrow.parquet.ParquetFile`."""
    if is_gzipped(file):
        raise ListenersError(f"{file} is Parquet named .gz. Unpack it, or else drop the .gz.")
    pyarrow = import_pyarrow(file)
    try:
        return pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise ListenersError(f"{file} is damaged, or is not Parquet. Write it again.") from error


def class_names(file: Path) -> dict[str, list[str]]:
    """For each column of Hugging Face's type `ClassLabel`, the names that its numbers stand for."""
    stored = (open_parquet(file).schema_arrow.metadata or {}).get(b"huggingface", "{}")
    names = {}
    for column, feature in json.loads(stored).get("info", {}).get("features", {}).items():
        match feature:
            case {"names": list(own)} | {"feature": {"names": list(own)}} | [{"names": list(own)}]:
                names[column] = own
    return names


def parquet_rows(file: Path, skip: int) -> Iterator[dict[str, Any]]:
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


class ParquetWriter(Writer):
    is_table = True

    def __init__(self, stream: BinaryIO, columns: OutputColumns) -> None:
        super().__init__(stream, columns)
        self.arrow = arrow = import_pyarrow(Path("Parquet output"))
        given = {name: "string" if kind == JSON else kind for name, kind in columns.given.items()}
        types = _result_types(arrow)
        self.schema = arrow.schema(given | {k: types[v.kind] for k, v in columns.results.items()})
        self.file = arrow.parquet.ParquetWriter(stream, self.schema)
        self.as_text = [name for name, kind in columns.given.items() if kind == JSON]
        self.waiting: list[Any] = []

    def encode(self, item: Annotated) -> dict[str, Any]:
        row = dict(item.fields)
        row.update({name: to_text(row[name]) for name in self.as_text if row.get(name) is not None})
        for value in row.values():
            if isinstance(value, str):
                value.encode()  # Arrow would fail on the whole batch for a lone surrogate.
        return row | {name: result.of(item.doc) for name, result in self.columns.results.items()}

    def write(self, encoded: list[dict[str, Any]]) -> None:
        self.waiting.append(self.arrow.Table.from_pylist(encoded, self.schema))
        if sum(table.nbytes for table in self.waiting) >= ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self.file.close()

    def _flush(self) -> None:
        if self.waiting:
            self.file.write_table(self.arrow.concat_tables(self.waiting))
        self.waiting = []

    @staticmethod
    def count(file: Path) -> int | None:
        try:
            return open_parquet(file).metadata.num_rows
        except (ListenersError, OSError):
            return None


def _result_types(arrow: Any) -> dict[str, Any]:
    """Arrow's type for each kind of result."""
    string, number, score = arrow.string(), arrow.int32(), arrow.float64()
    place = {"start": number, "end": number}
    span = {"text": string, **place, "label": string, "score": score, "kb_id": string}
    word = {"text": string, **dict.fromkeys(TOKEN_FIELDS, string), "head": number}
    words = arrow.list_(arrow.struct(word))
    token = {"text": string, **place, **word, "dep_score": score, "words": words}
    return {
        "label": string,
        "score": score,
        "labels": arrow.list_(string),
        "cats": arrow.map_(string, score),
        "ents": arrow.list_(arrow.struct(span)),
        "spans": arrow.list_(arrow.struct(span | {"key": string})),
        "sents": arrow.list_(arrow.struct(place)),
        "tokens": arrow.list_(arrow.struct(token)),
        "vector": arrow.list_(arrow.float32()),
    }
