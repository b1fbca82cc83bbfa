"""What we need from spaCy and Thinc, and their public APIs don't give."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spacy.language import Language
from spacy.tokens import DocBin
from thinc.api import Model

PER_DOCUMENT = ("tokens", "spaces", "cats", "span_groups", "user_data", "flags")
"""The attributes of a `DocBin` that are lists with an item for each document."""


@contextmanager
def adding(nlp: Language, name: str, factory: str, config: dict[str, Any]) -> Iterator[Any]:
    """Build a component, and put it into the pipeline only if the block succeeds.

    It replaces any component of that name in one step, so other threads can go on predicting.
    `add_pipe` would show it without weights, and `replace_pipe` leaves a moment without either.
    """
    old_config = nlp._pipe_configs.get(name)
    try:
        component = nlp.create_pipe(factory, name, config=config)
        yield component
    except BaseException:
        if old_config is None:
            nlp._pipe_configs.pop(name, None)
        else:
            nlp._pipe_configs[name] = old_config
        raise
    nlp._pipe_meta[name] = nlp.get_factory_meta(factory)
    if name in nlp.component_names:
        nlp._components[nlp.component_names.index(name)] = name, component
    else:
        nlp._components.append((name, component))
    nlp._link_components()


def component_being_added() -> dict[str, Any]:
    """The arguments of the `create_pipe` call that is under way, such as `self` and `config`.

    spaCy doesn't tell an architecture which pipeline it is built for, so this reads the call stack.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_code is not Language.create_pipe.__code__:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def pipeline_that_sources() -> tuple[Any, str] | None:
    """For `get_pipe`: if spaCy calls it to source a component, the new pipeline and name."""
    caller = sys._getframe(2)
    if caller.f_code is Language.create_pipe_from_source.__code__:
        return caller.f_locals["self"], caller.f_locals["name"]
    return None


def drop_gradients(layer: Model) -> None:
    """Delete a layer's gradients. Thinc can only zero them, and then still applies momentum."""
    layer._params._grads.clear()


def slice_doc_bin(whole: DocBin, part: slice) -> DocBin:
    """A `DocBin` of the documents in `part`. It shares their memory with `whole`."""
    sliced = DocBin()  # `copy.copy` would pickle it, which compresses every document again.
    vars(sliced).update(vars(whole))
    for name in PER_DOCUMENT:
        setattr(sliced, name, getattr(whole, name)[part])
    return sliced
