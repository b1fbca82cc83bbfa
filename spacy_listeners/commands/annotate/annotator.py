"""`Annotator`, the worker for Ray Data's `map_batches`. It imports neither Ray nor torch."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import spacy
from spacy.tokens import Doc

from ...compat.ray import TypedColumn
from ...errors import ListenersError
from ...io.corpus import to_record
from ...io.results import PLAIN_TEXT

MIN_BATCH_SIZE = 64
MACHINE_FAULT = re.compile(
    r"out ?of ?memory|not enough memory|can(no|')t allocate|(failed|unable) to allocate|bad_alloc"
    r"|alloc_failed|could not create a primitive|can't start new thread|CUDA error",
    re.IGNORECASE,
)
"""The words in a `RuntimeError` by which torch and its libraries say that resources ran out."""


class Annotator:
    """Loads a pipeline once, and adds the columns `doc` and `error` to batches that have `text`.

    A `doc` holds bytes for `Doc(vocab).from_bytes`. It is `None` where the text itself is at
    fault, and then `error` says why. Any other failure, such as a lack of memory, is raised.

    pipeline: A saved or installed pipeline, which every node must have.
    threads: The threads to compute on. Ray's default is the worker's `num_cpus`.
    config: Overrides, as for `spacy.load`.
    code: A Python file with registered functions.
    gpu: Run on the first GPU that this worker sees. Ask Ray for one with `num_gpus`.
    """

    def __init__(
        self,
        pipeline: str,
        *,
        threads: int | None = None,
        config: Mapping[str, Any] | None = None,
        code: str | None = None,
        gpu: bool = False,
    ) -> None:
        if gpu:
            spacy.require_gpu()
        if threads:
            os.environ["OMP_NUM_THREADS"] = str(threads)
            if torch := sys.modules.get("torch"):  # Thinc imports it if it is installed.
                torch.set_num_threads(threads)
        if code:
            spacy.util.import_file("python_code", Path(code))
        self.nlp = spacy.load(pipeline, config=dict(config or {}))

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        size = max(self.nlp.batch_size, MIN_BATCH_SIZE)
        with self.nlp.memory_zone():
            results = [
                each if isinstance(each, str) else each.to_bytes(exclude=["tensor", "user_hooks"])
                for texts in spacy.util.minibatch(batch["text"], size)
                for each in self._bisect(texts, self._make_doc)
            ]
        docs = [each if isinstance(each, bytes) else None for each in results]
        errors = [each if isinstance(each, str) else None for each in results]
        return {**batch, "doc": TypedColumn(docs, "binary"), "error": TypedColumn(errors, "string")}

    def _make_doc(self, text: Any) -> Doc:
        return self.nlp.make_doc(str(to_record({"text": text})["text"]))

    def _bisect(self, batch: list[Any], prepare: Callable[[Any], Doc]) -> list[Doc | str]:
        """For each input, its annotated document or the reason why it has none.

        A batch that fails is halved, which finds the bad document and also needs less memory.
        `prepare` must make a new `Doc` each time, since a failed batch leaves some half annotated.
        """
        try:
            return [*self._pipe([prepare(each) for each in batch])]
        except Exception:
            pass  # Leaving the handler frees the memory that the traceback holds.
        if len(batch) == 1:
            return [self._retry_alone(batch[0], prepare)]
        half = len(batch) // 2
        return self._bisect(batch[:half], prepare) + self._bisect(batch[half:], prepare)

    def _retry_alone(self, given: Any, prepare: Callable[[Any], Doc]) -> Doc | str:
        """Annotate one input by itself. Give its document, or the reason why the input is bad.

        A lack of resources, or a pipeline that fails on a plain text too, raises the error instead.
        """
        doc = None
        try:
            doc = prepare(given)
            return self._pipe([doc])[0]
        except Exception as error:
            if _is_machine_fault(error):
                raise
            why = reason(error)
        if doc is not None:
            self._pipe([self.nlp.make_doc(PLAIN_TEXT)])
        return why

    def _pipe(self, docs: list[Doc]) -> list[Doc]:
        annotated = list(self.nlp.pipe(docs))
        if len(annotated) != len(docs):
            raise ValueError("A component or its error handler dropped the document.")
        return annotated


def reason(error: BaseException) -> str:
    """An error's message, with the error's type before it unless that is `ListenersError`."""
    name = "" if isinstance(error, ListenersError) else f"{type(error).__name__}: "
    return name + str(error)


def _is_machine_fault(error: BaseException | None) -> bool:
    """Whether the error, or its cause, is a lack of memory, a disk, a connection or a package."""
    return error is not None and (
        isinstance(error, MemoryError | OSError | ImportError)
        or (isinstance(error, RuntimeError) and bool(MACHINE_FAULT.search(reason(error))))
        or _is_machine_fault(error.__cause__)
    )
