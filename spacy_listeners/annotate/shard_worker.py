"""The worker of `listeners annotate`, which reads, annotates and writes whole shards."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import srsly
from spacy.tokens import Doc, DocBin

from ..errors import ListenersError
from ..tools.agreement import TOKEN_ATTRIBUTES
from . import shards
from .annotator import Annotator, reason
from .job import Job

MAX_TRIES = 3
"""Ray itself would retry for ever."""


class ShardWorker(Annotator):
    def __init__(self, pipeline: str, root: str, output: str, **options: Any) -> None:
        super().__init__(pipeline, **options)
        self.root = Path(root)
        self.job = Job(Path(output))
        sets = {a for name in self.nlp.pipe_names for a in self.nlp.get_pipe_meta(name).assigns}
        self.assigned: list[Any] = [column for a, column in TOKEN_ATTRIBUTES.items() if a in sets]

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """An error goes back as data, because Ray would bury its message in tracebacks."""
        (task,) = batch["task"]
        index, fields = json.loads(task)
        shard = shards.Shard(*fields)
        try:
            if not self.job.is_done(index):  # It is, if a worker died just after saving it.
                self._finish(index, shard)
        except (ListenersError, OSError) as error:
            return {"size": [0], "error": [str(error)]}
        return {"size": [shard.size], "error": [""]}

    def _finish(self, index: int, shard: shards.Shard) -> None:
        if self.job.count_try(index) > MAX_TRIES:
            raise ListenersError(
                f"{MAX_TRIES} workers died on the shard that starts at number {shard.first:,} of "
                f"{shard.file}. If memory ran out, use fewer --workers."
            )
        with self.nlp.memory_zone():
            self.job.save(index, *self._run(shard))

    def _run(self, shard: shards.Shard) -> tuple[bytes, list[dict[str, Any]]]:
        name = Path(shard.file).relative_to(self.root).as_posix()
        entries = [(f"{name}:{n}", entry) for n, entry in shards.read(shard, self.nlp.vocab)]
        docs, rejects = DocBin(store_user_data=True), []
        results = self._annotate(entries, self._prepare)
        for (place, entry), result in zip(entries, results, strict=True):
            if why := _add(docs, result) if isinstance(result, Doc) else result:
                given = {"text": entry.text} if isinstance(entry, Doc) else entry
                rejects.append({"place": place, "reason": why, "input": given})
        return docs.to_bytes(), rejects

    def _prepare(self, placed: tuple[str, Any]) -> Doc:
        """A new `Doc` each time, since a batch that fails may leave it half annotated."""
        place, entry = placed
        if isinstance(entry, Doc):
            doc = entry.copy()
            if self.assigned:  # Or a tagger, for one, would keep the old tags.
                unset: Any = 0 * doc.to_array(self.assigned)
                doc.from_array(self.assigned, unset)
        else:
            fields = dict(shards.parse(entry))
            doc = self.nlp.make_doc(fields.pop("text"))
            doc.user_data.update(_storable(fields))
        if doc.user_data.get("id") is None:
            doc.user_data["id"] = place
        return doc


def _add(docs: DocBin, doc: Doc) -> str | None:
    """The reason, if it cannot be stored. `DocBin.add` would keep half of such a document."""
    try:
        srsly.msgpack_dumps([doc.user_data, doc.cats])
    except (TypeError, ValueError, OverflowError) as error:
        return f"Its fields or `user_data` cannot be stored: {reason(error)}"
    docs.add(doc)
    return None


def _storable(value: Any) -> Any:
    """Dates, decimals and whole numbers past 64 bits become strings, as msgpack has none."""
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, str | bytes | float | None) or (
        isinstance(value, int) and -(2**63) <= value < 2**64
    ):
        return value
    return str(value)
