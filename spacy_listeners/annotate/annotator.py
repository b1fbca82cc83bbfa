"""The worker for Ray Data's `map_batches`. It doesn't import Ray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import spacy
import torch
from spacy.tokens import Doc

from ..data.corpus import check_record
from ..errors import ListenersError

MIN_BATCH_SIZE = 64


class Annotator:
    """Loads a pipeline once, and adds the columns `doc` and `error` to batches that have `text`.

    A `doc` is for `Doc(vocab).from_bytes`. Where it is `None`, `error` says why.

    pipeline: A saved or installed pipeline, which every node must have.
    threads: torch's threads. Ray's default is the worker's `num_cpus`.
    config: Overrides, as for `spacy.load`.
    code: A Python file with registered functions.
    """

    def __init__(
        self,
        pipeline: str,
        *,
        threads: int | None = None,
        config: Mapping[str, Any] | None = None,
        code: str | None = None,
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        if code:
            spacy.util.import_file("python_code", Path(code))
        self.nlp = spacy.load(pipeline, config=dict(config or {}))

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        texts = batch["text"]
        docs, errors = (numpy.full(len(texts), None, object) for _ in range(2))
        with self.nlp.memory_zone():
            results = self._annotate(texts, lambda text: check_record({"text": text})["text"])
            for i, result in enumerate(results):
                if isinstance(result, Doc):
                    docs[i] = result.to_bytes(exclude=["tensor", "user_hooks"])
                else:
                    errors[i] = result
        return {**batch, "doc": docs, "error": errors}

    def _annotate(
        self, inputs: Sequence[Any], prepare: Callable[[Any], str | Doc]
    ) -> Iterator[Doc | str]:
        """For each input, its document or the reason why it has none."""
        for batch in spacy.util.minibatch(inputs, max(self.nlp.batch_size, MIN_BATCH_SIZE)):
            yield from self._bisect(batch, prepare)

    def _bisect(self, batch: list[Any], prepare: Callable[[Any], str | Doc]) -> list[Doc | str]:
        try:
            docs: list[Doc | str] = list(self.nlp.pipe([prepare(each) for each in batch]))
            if len(docs) != len(batch):
                raise ValueError("A component or its error handler dropped the document.")
            return docs
        except MemoryError:
            raise
        except Exception as error:
            if len(batch) == 1:
                return [reason(error)]
        half = len(batch) // 2
        return self._bisect(batch[:half], prepare) + self._bisect(batch[half:], prepare)


def reason(error: Exception) -> str:
    name = "" if isinstance(error, ListenersError) else f"{type(error).__name__}: "
    return name + str(error)
