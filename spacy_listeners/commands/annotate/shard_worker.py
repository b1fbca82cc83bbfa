"""The worker of a job on Ray, which reads, annotates and writes whole shards."""

import io
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import ListenersError
from ...io.kinds import InputFile
from ...io.writer import Columns
from ...io.writers import WRITERS
from .annotator import reason
from .entries import EntryAnnotator, Placed
from .job import Job
from .shards import Shard, ShardReader

MAX_TRIES = 3
"""How many workers may die on one shard. Ray itself would retry for ever."""


class ShardWorker:
    """Runs tasks of `cluster.map_tasks`. Each is the JSON of a shard's index and the `Shard`.

    root: The folder that the shards' file names start from.
    options: The arguments of `EntryAnnotator`.
    """

    def __init__(
        self, job: Job, root: Path, sources: list[InputFile], columns: Columns, **options: Any
    ) -> None:
        self.job = job
        self.read = ShardReader(root, sources)
        self.columns = columns
        self.options = options

    @cached_property
    def annotator(self) -> EntryAnnotator:
        """Loaded for the first shard, so that a death while loading counts as one of its tries."""
        return EntryAnnotator(**self.options)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Do one task. An error goes back as data, because Ray would bury it in tracebacks."""
        (task,) = batch["task"]
        index, fields = json.loads(task)
        shard = Shard(*fields)
        try:
            if not self.job.is_done(index, shard):  # A worker may have died just after saving it.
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
