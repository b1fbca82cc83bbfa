"""Cutting the input into shards, so that each worker can read its own by itself."""

from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from spacy.vocab import Vocab

from ..compat.doc_bin import slice_doc_bin
from ..data.corpus import Entry, lines_of, open_parquet, read_doc_bin, read_entries, without_bom
from ..data.finding import find_files, find_inputs, is_linked
from ..data.kinds import check_kind, is_gzipped, kind_of, open_text
from ..errors import ListenersError

MAX_SHARD_CHARACTERS = 4_000_000
FORMAT_1_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".spacy")


class Shard(NamedTuple):
    """A run of entries of one input file. A resumed job must cut the same ones."""

    file: str
    """The file's path from the job's input folder."""
    first: int
    """The number of the first line, row or document in the file, from 1."""
    size: int
    """How many entries it has."""
    seek: int = 0
    """Where it starts, in a file of lines."""


def find_sources(source: Path, version: int) -> list[Path]:
    """The input files of a job that has this format version.

    A version-1 job read neither `.gz` files nor linked folders. It goes on without them, since
    they would change the numbers of its shards.
    """
    if version == 1:
        return find_files(
            source,
            lambda file: file.suffix.lower() in FORMAT_1_SUFFIXES and not is_linked(file, source),
            "this job's original",
        )
    files = find_inputs(source, ("jsonl", "parquet", "spacy"))
    for file in files:
        check_kind(file)
    return files


def cut(file: Path, root: Path, size: int) -> Iterator[Shard]:
    """The shards of a file below `root`, each with at most `size` entries."""
    name, kind = file.relative_to(root).as_posix(), kind_of(file)
    if not file.is_file():
        raise ListenersError(f"{file} is a pipe, and workers must read it again. Save it first.")
    if kind in ("jsonl", "txt"):
        yield from _cut_lines(file, name, size)
        return
    total = len(read_doc_bin(file)) if kind == "spacy" else open_parquet(file).metadata.num_rows
    for start in range(0, total, size):
        yield Shard(name, start + 1, min(size, total - start))


def _cut_lines(file: Path, name: str, size: int) -> Iterator[Shard]:
    with open_text(file) as stream:
        first, seek, n_lines, n_entries, n_characters = 1, 0, 0, 0, 0
        for number, line in lines_of(stream):
            n_lines += 1
            n_entries += bool(without_bom(line))
            n_characters += len(line)
            if n_lines == size or n_characters >= MAX_SHARD_CHARACTERS:
                yield Shard(name, first, n_entries, seek)
                first, seek, n_lines, n_entries, n_characters = number + 1, stream.tell(), 0, 0, 0
        if n_lines:
            yield Shard(name, first, n_entries, seek)


class ShardReader:
    """Reads shards of the files below `root`, in any order.

    A `.spacy` or `.gz` file cannot be entered in the middle. So the reader keeps the last one
    open, and a worker that gets its shards in order passes through it only once.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._last = Shard("", 0, 0)
        self._rest: Iterator[tuple[int, Entry]] = iter(())

    def __call__(self, shard: Shard, vocab: Vocab) -> list[tuple[int, Entry]]:
        """The shard's entries, with their numbers in the file."""
        file, last, self._last = self.root / shard.file, self._last, shard
        entries: Iterator[tuple[int, Entry]]
        if kind_of(file) == "spacy":
            if shard.file != last.file:
                self._doc_bin = read_doc_bin(file)
            rest = slice_doc_bin(self._doc_bin, slice(shard.first - 1, None))
            entries = enumerate(rest.get_docs(vocab), shard.first)
        elif is_gzipped(file):
            if shard.file != last.file or shard.first <= last.first:
                self._rest = read_entries(file, vocab)
            entries = dropwhile(lambda pair: pair[0] < shard.first, self._rest)
        else:
            entries = read_entries(file, vocab, shard.first, shard.seek)
        found = list(islice(entries, shard.size))
        if len(found) != shard.size:
            raise ListenersError(
                f"{file} changed while it was being read. Start again in a new folder."
            )
        return found
