"""Cutting the input into shards that a worker can read by itself."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ..compat.doc_bin import slice_doc_bin
from ..data.corpus import (
    check_record,
    lines_of,
    open_text,
    parse_record,
    read_doc_bin,
)
from ..errors import ListenersError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".spacy")
MAX_SHARD_CHARACTERS = 4_000_000


class Shard(NamedTuple):
    file: str
    first: int
    """The number of its first line, row or document in the file, from 1."""
    size: int
    seek: int = 0
    """Where it starts in a JSONL file."""


Entry = tuple[int, str | dict[str, Any] | Doc]
"""Its number in the file, and a JSONL line, a Parquet row or a document."""


def cut(file: Path, size: int) -> Iterator[Shard]:
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        raise ListenersError(
            f"{file} is not .jsonl, .parquet or .spacy. Convert it, with each document under "
            '"text".'
        )
    if "json" in suffix:
        yield from _cut_lines(file, size)
        return
    total = len(read_doc_bin(file)) if suffix == ".spacy" else _parquet(file).metadata.num_rows
    for start in range(0, total, size):
        yield Shard(str(file), start + 1, min(size, total - start))


def _cut_lines(file: Path, size: int) -> Iterator[Shard]:
    with open_text(file) as stream:
        shard, n_characters = Shard(str(file), 1, 0), 0
        for number, line in lines_of(stream):
            shard = shard._replace(size=shard.size + 1)
            n_characters += len(line)
            if shard.size == size or n_characters >= MAX_SHARD_CHARACTERS:
                yield shard
                shard, n_characters = Shard(str(file), number + 1, 0, stream.tell()), 0
        if shard.size:
            yield shard


def read(shard: Shard, vocab: Vocab) -> list[Entry]:
    file, start = Path(shard.file), shard.first - 1
    entries: list[Entry]
    if file.suffix.lower() == ".spacy":
        part = slice_doc_bin(_last_doc_bin(file), slice(start, start + shard.size))
        entries = list(enumerate(part.get_docs(vocab), shard.first))
    elif file.suffix.lower() == ".parquet":
        entries = list(enumerate(islice(_rows(file, start), shard.size), shard.first))
    else:
        with open_text(file) as stream:
            stream.seek(shard.seek)
            entries = list(islice(lines_of(stream, shard.first), shard.size))
    if len(entries) != shard.size:
        raise ListenersError(
            f"{file} changed while it was being read. Start again in a new folder."
        )
    return entries


def parse(entry: str | dict[str, Any]) -> dict[str, Any]:
    return parse_record(entry) if isinstance(entry, str) else check_record(entry)


@lru_cache(1)
def _last_doc_bin(file: Path) -> DocBin:
    """The format can only be read whole."""
    return read_doc_bin(file)


def _parquet(file: Path) -> Any:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pyarrow.ArrowInvalid as error:
        raise ListenersError(f"{file} is damaged, or is not Parquet. Write it again.") from error
    if "text" not in (names := table.schema_arrow.names):
        raise ListenersError(f'{file} has no column "text". Rename one of: {", ".join(names)}.')
    return table


def _rows(file: Path, skip: int) -> Iterator[dict[str, Any]]:
    table = _parquet(file)
    for group in range(table.num_row_groups):
        if skip >= (n_rows := table.metadata.row_group(group).num_rows):
            skip -= n_rows
            continue
        for batch in table.iter_batches(256, row_groups=[group], use_threads=False):
            yield from batch.slice(min(skip, len(batch))).to_pylist()
            skip = max(0, skip - len(batch))
