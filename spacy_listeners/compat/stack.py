"""The one question that only the call stack can answer, since spaCy passes no such argument."""

import inspect
from typing import Any

from spacy.language import Language

_ADDING = (Language.create_pipe.__code__, Language.create_pipe_from_source.__code__)


def component_being_added() -> dict[str, Any]:
    """The arguments with which a pipeline is building or sourcing a component, or none.

    They are the pipeline `self` and the component's `name`, with its `config` or its `source`.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code not in _ADDING:
        frame = frame.f_back
    return {} if frame is None else frame.f_locals
