"""Questions that only the call stack can answer, since spaCy and Thinc pass no such argument."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

import spacy
from spacy.language import Language, _apply_pipes
from thinc.api import Model


def is_saving_to_bytes() -> bool:
    """Whether a component's `to_bytes` is running. Its `to_disk` makes the same call to a shim."""
    return _variables_of(spacy.util.to_bytes) is not None


def is_in_pipe_worker() -> bool:
    """Whether this is a worker of `nlp.pipe(n_process=...)`, which calls components as usual."""
    return _variables_of(_apply_pipes) is not None


def component_being_built() -> tuple[Language, str] | None:
    """The pipeline and the name that an architecture is building a model for, if any."""
    found = _variables_of(Language.create_pipe)
    return found and (found["self"], found["name"])  # type: ignore[return-value]


def component_that_failed_to_load(error: BaseException) -> str:
    """The entry of the pipeline's folder that `Language.from_disk` was reading, or ""."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    reading = (frame for frame in frames if frame.f_code is spacy.util.from_disk.__code__)
    return next((frame.f_locals.get("key", "") for frame in reading), "")


def model_being_stepped() -> Model:
    """For a shim's `finish_update`: the whole model that the optimizer is applied to."""
    return _variables_of(Model.finish_update)["self"]  # type: ignore[index]


def message_being_saved() -> dict[str, list]:
    """For a shim's `to_bytes`: the `nodes`, `attrs` and `params` that are saved with it."""
    found: Any = _variables_of(Model.to_dict)
    params = [
        {name: node.get_param(name) if node.has_param(name) else None for name in node.param_names}
        for node in found["nodes"]
    ]
    return {**found["msg"], "params": params}


def message_being_loaded() -> dict[str, list] | None:
    """For a shim's `from_bytes`: all that `Model.from_bytes` has unpacked, if that is running."""
    found = _variables_of(Model.from_bytes)
    return found and found["msg"]


def _variables_of(function: Callable) -> dict[str, Any] | None:
    """The local variables of the innermost running call to `function`, if there is one."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not function.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals
