"""Annotating into one file, in this process and in the order of the input."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from spacy.vocab import Vocab
from tqdm import tqdm

from ...errors import ListenersError
from ...files import replacing
from ...io.corpus import read_entries
from ...io.kinds import InputFile
from ...io.writer import OutputColumns, Writer
from .entries import EntryAnnotator, Placed
from .job import REJECTS, reject_line


def rejects_of(output: Path) -> Path:
    """The file beside `output` that lists the inputs without a result."""
    return output.with_name(f"{output.name}.{REJECTS}")


def annotate_to_file(
    annotator: EntryAnnotator,
    root: Path,
    sources: list[InputFile],
    output: Path,
    format: type[Writer],
    columns: OutputColumns,
) -> tuple[int, int]:
    """Write the file whole or not at all. Give the numbers of documents and of inputs.

    root: The folder that the names of the input files start from.
    """
    n_docs = total = 0
    with (
        replacing(rejects_of(output)) as new_rejects,
        new_rejects.open("wb") as rejects,
        replacing(output) as new,
        new.open("wb") as stream,
        closing(format(stream, columns)) as writer,
    ):
        outcomes = annotator.write(_entries(root, sources), writer)
        first = None
        for reject in tqdm(outcomes, unit=" documents", disable=None, leave=False):
            total += 1
            n_docs += reject is None
            if reject:
                first = first or reject
                rejects.write(reject_line(reject))
        if first and not n_docs:
            raise ListenersError(
                f"All {total:,} inputs were rejected. {first['place']}: {first['reason']}"
            )
        if not total:
            raise ListenersError(f"{sources[0].file} holds no documents. Check the path.")
    if n_docs == total:
        rejects_of(output).unlink()
    return n_docs, total


def _entries(root: Path, sources: list[InputFile]) -> Iterator[Placed]:
    for source in sources:
        name = source.file.relative_to(root).as_posix()
        for number, entry in read_entries(source, Vocab()):
            yield Placed(entry, f"{name}:{number}", source.text_column)
