"""The worker of `listeners annotate`, which reads, annotates and writes whole shards."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import srsly
from spacy.language import Language
from spacy.tokens import Doc, DocBin

from ..data.corpus import Entry, to_record
from ..errors import ListenersError
from ..report.agreement import TOKEN_ATTRIBUTES
from .annotator import Annotator, reason
from .job import Job
from .shards import Shard, ShardReader

MAX_TRIES = 3
"""How many workers may die on one shard. Ray itself would retry for ever."""
ENTITIES = ["ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"]
OUTDATED_BY = {"doc.ents": ENTITIES, "token.ent_type": ENTITIES, "doc.sents": ["SENT_START"]}
"""The token attributes that a component outdates by assigning these, besides the obvious ones."""


class ShardWorker(Annotator):
    """Runs tasks of `cluster.map_tasks`. Each is the JSON of a shard's index and the `Shard`.

    root: The folder that the shards' file names start from.
    output: The job's folder.
    keep_annotation: Whether a `.spacy` document keeps the annotation that the pipeline doesn't set.
    """

    def __init__(
        self, pipeline: str, root: str, output: str, keep_annotation: bool = False, **options: Any
    ) -> None:
        super().__init__(pipeline, **options)
        self.read = ShardReader(Path(root))
        self.job = Job(Path(output))
        self.keep_annotation = keep_annotation
        self.outdated = _outdated_attributes(self.nlp)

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
            raise ListenersError(f"{MAX_TRIES} workers died on the shard.")
        docs, rejects = DocBin(store_user_data=True), []
        with self.nlp.memory_zone():
            entries = [(f"{shard.file}:{n}", each) for n, each in self.read(shard, self.nlp.vocab)]
            results = self._annotate(entries, self._prepare)
            for (place, entry), result in zip(entries, results, strict=True):
                if why := _add(docs, result) if isinstance(result, Doc) else result:
                    given = {"text": entry.text} if isinstance(entry, Doc) else entry
                    rejects.append({"place": place, "reason": why, "input": given})
            self.job.save(index, docs.to_bytes(), len(docs), rejects)

    def _prepare(self, placed: tuple[str, Entry]) -> Doc:
        """A new `Doc` for an entry and its place in the input, with an `id` in its `user_data`."""
        place, entry = placed
        if not isinstance(entry, Doc):
            fields = dict(to_record(entry))
            doc = self.nlp.make_doc(fields.pop("text"))
            doc.user_data.update(_storable(fields))
        elif self.keep_annotation:
            doc = entry.copy()
            if self.outdated:  # Or a tagger, for one, would keep the old tags.
                unset: Any = 0 * doc.to_array(self.outdated)
                doc.from_array(self.outdated, unset)
        else:
            words, spaces = [t.text for t in entry], [bool(t.whitespace_) for t in entry]
            doc = Doc(self.nlp.vocab, words, spaces, user_data=deepcopy(entry.user_data))
        if doc.user_data.get("id") is None:
            doc.user_data["id"] = place
        return doc


def _outdated_attributes(nlp: Language) -> list[Any]:
    """The token attributes that must be cleared for the pipeline's own annotation to hold."""
    found = set()
    for name in nlp.pipe_names:
        for assigned in nlp.get_pipe_meta(name).assigns:
            found.update(OUTDATED_BY.get(assigned, []))
            found.update([TOKEN_ATTRIBUTES[assigned]] if assigned in TOKEN_ATTRIBUTES else [])
    if "SENT_START" in found:  # A parse fixes the sentences, and would overrule a senter.
        found.update(["HEAD", "DEP"])
    return sorted(found)


def _add(docs: DocBin, doc: Doc) -> str | None:
    """Add the document, or give the reason why it cannot be stored.

    The check comes first because `DocBin.add` would keep half of such a document.
    """
    try:
        srsly.msgpack_dumps([doc.user_data, doc.cats])
    except (TypeError, ValueError, OverflowError) as error:
        return f"Its fields or `user_data` cannot be stored: {reason(error)}"
    docs.add(doc)
    return None


def _storable(value: Any) -> Any:
    """The value with dates, decimals and integers past 64 bits as strings: msgpack has none."""
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, str | bytes | float | None) or (
        isinstance(value, int) and -(2**63) <= value < 2**64
    ):
        return value
    return str(value)
