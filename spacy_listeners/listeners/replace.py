"""Giving a head its own encoder: the hooks for `nlp.replace_listeners`, and our own function."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

from spacy.language import Language
from spacy.util import set_dot_to_object
from thinc.api import Model

from ..errors import ListenersError, ListenersWarning
from .blocks import get_component, inline_variables, listener_blocks
from .layers.find import listening
from .layers.link import link_of
from .layers.transformer import get_engine
from .layers.wrapper import wrapper
from .wiring import sources_before, wire


def replace_listeners(
    nlp: Language, component: str, *, upstream: str | None = None, **settings: Any
) -> None:
    """Give a component its own copy of the encoder for each of its listeners.

    Unlike `nlp.replace_listeners`, this finds the listeners itself, however many there are and
    wherever they lie, and works on disabled components. If it fails, nothing has changed.

    upstream: Replace only the listeners of the shared encoder with this name.
    settings: Encoder settings for the copy, such as `lora_rank`. It inherits the others.
    """
    head = get_component(nlp, component)
    get_component(nlp, upstream or component)
    wire(nlp)
    wrappers = {}
    for listener in listening(head):
        source = listener.link.resolve()
        if source not in sources_before(nlp, None).values():
            raise ListenersError(
                f"{component!r} listens to {source.name!r}, which is not in this pipeline. Replace "
                "its listeners in the pipeline that has the encoder, before you remove or leave it."
            )
        if upstream in (None, source.name):
            copied = source.model.copy()
            wrappers[listener] = wrap_listener(copied, listener.layer, None)
            get_engine(copied).prepare_change(settings)()
    if not wrappers:
        raise ListenersError(
            f"{component!r} has no listener to {repr(upstream) if upstream else 'an encoder'}. "
            "Name a head that has not been replaced yet."
        )
    blocks = listener_blocks(nlp, component)
    inline_variables(nlp, component)
    for listener, path, block in blocks:
        if listener in wrappers:
            encoder = nlp.get_pipe_config(listener.link.resolve().name)["model"] | settings
            set_dot_to_object(nlp.get_pipe_config(component), path, wrap_block(encoder, block))
            swap(head, listener.layer, wrappers[listener])
            listener.link.attach(None)
    wire(nlp)


def swap(head: Any, old: Model, new: Model) -> None:
    """Put a layer in the place of another, in a component's model."""
    if head.model is old:
        head.model = new
    else:
        head.model.replace_node(old, new)


def wrap_listener(copied_encoder: Model, listener: Model, component: Any) -> Model:
    """The wrapper for a listener, which gives what that gave, also under `use_params`."""
    link = link_of(listener)
    engine = link.resolve().engine
    if message := link.mismatch(engine):
        warnings.warn(message, ListenersWarning, stacklevel=2)
    get_engine(copied_encoder).optimizer_keys.borrow_from(engine.optimizer_keys)
    # Unlike `Model.copy`, this keeps the ids by which an optimizer knows the listener's layers.
    return wrapper(copied_encoder, copy.deepcopy(listener))


def wrap_block(encoder_block: Mapping[str, Any], listener_block: Any) -> dict[str, Any]:
    """The config block of that wrapper."""
    return copy.deepcopy({**encoder_block, "wrapped_listener": listener_block})


def check_for_spacy(nlp: Language, head: str) -> None:
    """Prepare for `nlp.replace_listeners`, which cannot undo its edits.

    It passes `wrap_block` the head's `model.tok2vec`, whatever path the user gave.
    """
    paths = [path for each, path, _ in listener_blocks(nlp, head) if not each.owns_engine]
    if paths not in ([], ["model.tok2vec"]):
        raise ListenersError(
            "`nlp.replace_listeners` can only replace a component's single listener, at "
            "`model.tok2vec`. Call `spacy_listeners.replace_listeners(nlp, component_name)`."
        )
    inline_variables(nlp, head)
