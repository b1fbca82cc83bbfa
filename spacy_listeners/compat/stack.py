"""Questions that only the call stack can answer, since spaCy and Thinc pass no such argument."""

import inspect
from collections.abc import Callable
from typing import Any

import spacy
from spacy.language import _apply_pipes


def is_saving_to_bytes() -> bool:
    """Whether a component's `to_bytes` is running. Its `to_disk` makes the same call to a shim."""
    return _variables_of(spacy.util.to_bytes) is not None


def is_in_pipe_worker() -> bool:
    """Whether this is a worker of `nlp.pipe(n_process=...)`, which calls components as usual."""
    return _variables_of(_apply_pipes) is not None


def _variables_of(function: Callable) -> dict[str, Any] | None:
    """The local variables of the innermost running call to `function`, if there is one."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not function.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals
