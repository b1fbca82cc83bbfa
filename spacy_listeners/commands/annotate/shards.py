"""Cutting the input into shards, so that each worker can read its own by itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from spacy.util import minibatch
from spacy.vocab import Vocab

from ...compat.spacy_private import slice_doc_bin
from ...errors import ListenersError
from ...io.corpus import Entry, read_entries
from ...io.doc_bin import read_doc_bin
from ...io.finding import Verdict, find_files, find_sources, is_jobs_own, is_linked
from ...io.kinds import KINDS, InputFile, examine, suffix_of
from ...io.options import ReadOptions
from ...io.parquet import open_parquet
from ...io.text import UTF_8, is_gzipped, lines_of, open_text, without_bom

MAX_SHARD_CHARACTERS = 4_000_000
EARLY_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".spacy")
"""The suffixes of the files that jobs of format versions 1 and 2 read in a folder."""


class Shard(NamedTuple):
    """A run of entries of one input file. A resumed job must cut the same shards."""

    file: str
    """The file's path from the job's input folder."""
    first: int
    """The number of the first line, row or document in the file, from 1."""
    size: int
    """How many entries the shard has."""
    seek: int = 0
    """Where the shard starts in a file of lines, as `tell()` gives the position."""


def find_input(path: Path, options: ReadOptions, version: int) -> list[InputFile]:
    """The input files of a job that has this format version.

    An earlier job goes on with the files that it began with, since others would change the numbers
    of its shards. Version 3 knew no workbooks and no paragraphs. Versions 1 and 2 read files by
    their names, as UTF-8, with the text under "text".
    """
    if version > 3:
        sources = find_sources(path, options)
    elif version == 3:
        sources = [
            replace(each, kind="lines") if each.kind == "paragraphs" else each
            for each in find_sources(path, options)
            if each.kind != "excel" and not each.words_column
        ]
    else:
        files = find_files(path, partial(_was_read, path, version), "this job's original")
        sources = [InputFile(file, KINDS.get(suffix_of(file), "lines")) for file in files]
    for source in sources:
        if not source.file.is_file():
            raise ListenersError(f"{source.file} is a pipe, and is read twice. Save it first.")
    return sources


def _was_read(root: Path, version: int, file: Path) -> Verdict:
    """Whether a job of format version 1 or 2 read this file below `root`."""
    if version == 1:
        return file.suffix.lower() in EARLY_SUFFIXES and not is_linked(file, root)
    if suffix_of(file) != ".json":
        is_own = file.name == "rejects.jsonl" and is_jobs_own(file)
        return suffix_of(file) in EARLY_SUFFIXES and not is_own
    try:  # Version 2 read a .json file only if it held JSON lines in UTF-8, with any keys.
        source = examine(file)
    except ListenersError as error:
        return "No column" in str(error) and not file.read_bytes().lstrip().startswith(b"[")
    return source.kind == "jsonl" and source.encoding == UTF_8


def cut(source: InputFile, root: Path, size: int) -> Iterator[Shard]:
    """The shards of a file below `root`, each with at most `size` entries."""
    file, name = source.file, source.file.relative_to(root).as_posix()
    if source.kind in ("jsonl", "lines"):
        yield from _cut_lines(source, name, size)
    elif source.kind in ("spacy", "parquet"):
        is_doc_bin = source.kind == "spacy"
        total = len(read_doc_bin(file)) if is_doc_bin else open_parquet(file).metadata.num_rows
        for start in range(0, total, size):
            yield Shard(name, start + 1, min(size, total - start))
    else:
        for numbers in minibatch((number for number, _ in read_entries(source, Vocab())), size):
            yield Shard(name, numbers[0], len(numbers))


def _cut_lines(source: InputFile, name: str, size: int) -> Iterator[Shard]:
    with open_text(source.file, source.encoding) as stream:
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
    """Reads shards of the `sources`, which lie below `root`, in any order.

    Only plain lines and Parquet can be entered in the middle. So the reader keeps any other file
    open, and a worker that gets its shards in order passes through it only once.
    """

    def __init__(self, root: Path, sources: list[InputFile]) -> None:
        self.sources = {source.file.relative_to(root).as_posix(): source for source in sources}
        self._last = Shard("", 0, 0)
        self._rest: Iterator[tuple[int, Entry]] = iter(())

    def __call__(self, shard: Shard) -> list[tuple[int, Entry]]:
        """The shard's entries, with their numbers in the file."""
        source, last, self._last = self.sources[shard.file], self._last, shard
        entries: Iterator[tuple[int, Entry]]
        if source.kind == "spacy":
            if shard.file != last.file:
                self._doc_bin = read_doc_bin(source.file)
            rest = slice_doc_bin(self._doc_bin, slice(shard.first - 1, None))
            entries = enumerate(rest.get_docs(Vocab()), shard.first)
        elif source.kind in ("jsonl", "lines", "parquet") and not is_gzipped(source.file):
            entries = read_entries(source, Vocab(), shard.first, shard.seek)
        else:
            if shard.file != last.file or shard.first <= last.first:
                self._rest = read_entries(source, Vocab())
            entries = dropwhile(lambda pair: pair[0] < shard.first, self._rest)
        found = list(islice(entries, shard.size))
        if len(found) != shard.size:
            raise ListenersError(
                f"{source.file} changed while it was being read. Start again in a new folder."
            )
        return found
