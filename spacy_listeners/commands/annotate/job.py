"""An annotation job: its folder of shards, and the worker that reads, annotates and saves one."""

import io
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import ListenersError
from ...files import recover, write_file
from ...io.conllu import ConlluWriter
from ...io.csv_file import CsvWriter
from ...io.doc_bin import DocBinWriter
from ...io.html import HtmlWriter
from ...io.json_file import JsonlWriter
from ...io.kinds import InputFile
from ...io.parquet import ParquetWriter
from ...io.writer import OutputColumns, Writer
from ..manifest import SCRATCH, Manifest
from .annotator import reason
from .entries import EntryAnnotator, Placed
from .shards import Shard, ShardReader

WRITERS: dict[str, type[Writer]] = {
    "spacy": DocBinWriter,
    "jsonl": JsonlWriter,
    "csv": CsvWriter,
    "parquet": ParquetWriter,
    "conllu": ConlluWriter,
    "html": HtmlWriter,
}
"""The formats that `listeners annotate` writes, by their suffixes."""
FORMAT = 4
REJECTS = "rejects.jsonl"
MAX_TRIES = 3
"""How many workers may die on one shard. Ray itself would retry for ever."""
DIFFERENCES = {
    "input": "other input",
    "pipeline": "another pipeline",
    "settings": (
        "other overrides, --code, --shard-size, --keep-annotation, --format, --text-column, "
        "--input-format or --encoding"
    ),
}


class AnnotationJob:
    """The output folder of `listeners annotate`, as the driver and the workers see it.

    Every file appears whole or not at all. A shard is done once its documents and its rejects add
    up to its input, and the job is finished once all shards are there and `rejects.jsonl` too.
    So a shard can be run twice, by a retry or by a second driver, with no harm.

    format: The suffix of the shards, which is a key of `WRITERS`.
    """

    def __init__(self, folder: Path, format: str) -> None:
        self.format = format
        self.folder, self.scratch = folder, folder / SCRATCH
        self.manifest = Manifest(folder, FORMAT, DIFFERENCES)

    def finished_documents(self, plan: Sequence[Shard]) -> int | None:
        """How many documents the job holds if it is finished, and else `None`."""
        if not (self.folder / REJECTS).is_file():
            return None
        total = 0
        for index in range(len(plan)):
            if (n_docs := self._n_docs(index)) is None:
                return None
            total += n_docs
        n_rejects = (self.folder / REJECTS).read_bytes().count(b"\n")
        return total if total + n_rejects >= sum(shard.size for shard in plan) else None

    def resume(self, plan: Sequence[Shard]) -> list[tuple[int, Shard]]:
        """Get an unfinished job ready to run, and give the shards to do, with their indices."""
        self.scratch.mkdir(exist_ok=True)
        self._forget_tries()
        if (self.folder / REJECTS).is_file():  # The job was finished, and has lost a shard since.
            self._split_rejects(plan)
            (self.folder / REJECTS).unlink()
        return [(i, shard) for i, shard in enumerate(plan) if not self.is_done(i, shard)]

    def _split_rejects(self, plan: Sequence[Shard]) -> None:
        """Give each shard back its lines of `rejects.jsonl`, in case `.work` was deleted."""
        starts = sorted((shard.file, shard.first, i) for i, shard in enumerate(plan))
        parts = defaultdict(list)
        for line in (self.folder / REJECTS).read_bytes().splitlines():
            # A damaged line leaves its shard short of a reject, and so the shard is run again.
            with suppress(ValueError, KeyError, TypeError):
                file, number = json.loads(line)["place"].rsplit(":", 1)
                *_, index = starts[bisect_right(starts, (file, int(number), len(plan))) - 1]
                parts[index].append(line + b"\n")
        for index, lines in parts.items():
            write_file(self._rejects_of(index), lines)

    def is_done(self, index: int, shard: Shard) -> bool:
        """Whether each of the shard's entries is saved, as a document or as a reject."""
        n_docs = self._n_docs(index)
        return n_docs is not None and n_docs + self._read_rejects(index).count(b"\n") >= shard.size

    def count_try(self, index: int) -> int:
        """Count one more try of the shard, and give the number of its tries in this run."""
        path = self.scratch / f"{index:06}.try"
        with path.open("ab") as tally:
            tally.write(b".")
        return path.stat().st_size

    def save(self, index: int, docs: bytes, n_docs: int, rejects: list[dict[str, Any]]) -> None:
        """Save a shard's rejects and then its documents, unless those are there already."""
        lines = list(map(reject_line, rejects))
        if lines:
            write_file(self._rejects_of(index), lines)
        else:
            self._rejects_of(index).unlink(missing_ok=True)
        if self._n_docs(index) != n_docs:
            write_file(self._docs_of(index), [docs], self.scratch)

    def close(self, plan: Sequence[Shard]) -> int:
        """Finish the job by joining the shards' rejects, and give the number of documents."""
        if not all(self.is_done(index, shard) for index, shard in enumerate(plan)):
            raise ListenersError(
                f"The workers' shards are not in {self.folder}. Put it on storage that every node "
                "mounts at the same path."
            )
        write_file(self.folder / REJECTS, map(self._read_rejects, range(len(plan))), self.scratch)
        recover(self.scratch)
        self._forget_tries()
        return self.finished_documents(plan) or 0

    def _forget_tries(self) -> None:
        for path in self.scratch.glob("*.try"):
            path.unlink(missing_ok=True)

    def _n_docs(self, index: int) -> int | None:
        """The number of documents in a shard's file, or `None` if that is missing or damaged."""
        file = self._docs_of(index)
        return WRITERS[self.format].count(file) if file.is_file() else None

    def _read_rejects(self, index: int) -> bytes:
        path = self._rejects_of(index)
        return path.read_bytes() if path.is_file() else b""

    def _docs_of(self, index: int) -> Path:
        return self.folder / f"{index:06}.{self.format}"

    def _rejects_of(self, index: int) -> Path:
        return self.scratch / f"{index:06}.rejects"


class ShardWorker:
    """Runs tasks of `cluster.map_tasks`. Each is the JSON of a shard's index and the `Shard`.

    root: The folder that the shards' file names start from.
    options: The arguments of `EntryAnnotator`.
    """

    def __init__(
        self,
        job: AnnotationJob,
        root: Path,
        sources: list[InputFile],
        columns: OutputColumns,
        **options: Any,
    ) -> None:
        self.job = job
        self.read = ShardReader(root, sources)
        self.columns = columns
        self.options = options

    @cached_property
    def annotator(self) -> EntryAnnotator:
        """The pipeline loads in the first task, so a worker that dies then uses up a try."""
        return EntryAnnotator(**self.options)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Do one task. An error goes back as data, because Ray would bury it in tracebacks."""
        (task,) = batch["task"]
        index, fields = json.loads(task)
        shard = Shard(*fields)
        try:
            if not self.job.is_done(index, shard):  # A worker may have saved it and then died.
                self._finish(index, shard)
        except Exception as error:
            where = f"on the shard that starts at number {shard.first:,} of {shard.file}"
            return {"size": [0], "error": [f"{where}: {reason(error)}"]}
        return {"size": [shard.size], "error": [""]}

    def _finish(self, index: int, shard: Shard) -> None:
        if self.job.count_try(index) > MAX_TRIES:
            raise ListenersError(
                f"{MAX_TRIES} workers died while they loaded the pipeline or ran the shard, most "
                "likely for lack of memory."
            )
        column = self.read.sources[shard.file].text_column
        entries = [Placed(each, f"{shard.file}:{n}", column) for n, each in self.read(shard)]
        writer = WRITERS[self.job.format](stream := io.BytesIO(), self.columns)
        rejects = list(filter(None, self.annotator.write(entries, writer)))
        writer.close()
        self.job.save(index, stream.getvalue(), len(entries) - len(rejects), rejects)


def reject_line(reject: dict[str, Any]) -> bytes:
    return json.dumps(reject, default=str).encode() + b"\n"
