"""Giving a head its own encoder: the hooks for `nlp.replace_listeners`, and our own function."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

from spacy.language import Language
from spacy.util import set_dot_to_object
from thinc.api import Model

from ..errors import ListenersError, ListenersWarning
from .blocks import encoder_block, get_component, inline_variables, listener_blocks
from .layers.find import Listener, listening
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
    for source in sources_before(nlp, None).values():
        source.engine.contents()  # A step that the encoder still owes may leave the head behind.
    wire(nlp)
    chosen = [
        each
        for each in listening(head)
        if upstream in (None, each.link.resolve(is_train=True).name)
    ]
    if not chosen:
        raise ListenersError(
            f"{component!r} has no listener to {repr(upstream) if upstream else 'an encoder'}. "
            "Name a head that has not been replaced yet."
        )
    replace_these(nlp, component, chosen, settings)


def replace_these(
    nlp: Language, component: str, listeners: list[Listener], settings: Mapping[str, Any]
) -> None:
    head = nlp.get_pipe(component)
    wrappers = {each: wrapped_copy(each.layer) for each in listeners}
    for each in wrappers.values():
        get_engine(each.layers[0]).prepare_change(settings)()
    blocks = listener_blocks(component, head, nlp.config.interpolate()["components"][component])
    inline_variables(nlp, component)
    for listener, path, block in blocks:
        if listener in wrappers:
            source = listener.link.resolve()
            if source in sources_before(nlp, None).values():
                encoder = nlp.get_pipe_config(source.name)["model"]
            else:
                encoder = encoder_block(source.engine.settings)
            wrapped = wrap_block(encoder | settings, block)
            set_dot_to_object(nlp.get_pipe_config(component), path, wrapped)
            swap(head, listener.layer, wrappers[listener])
            listener.link.attach(None)
    wire(nlp)


def wrapped_copy(listener: Model) -> Model:
    """A wrapper with a copy of the listener, and of the encoder that it predicts from."""
    link = link_of(listener)
    return wrap_listener(link.resolve().copy(link.stated.view).model, listener, None)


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


def wrap_block(encoder: Mapping[str, Any], listener_block: Any) -> dict[str, Any]:
    """The config block of that wrapper."""
    return copy.deepcopy({**encoder, "wrapped_listener": listener_block})


def check_for_spacy(nlp: Language, head: str) -> None:
    """Prepare for `nlp.replace_listeners`, which cannot undo its edits.

    It passes `wrap_block` the head's `model.tok2vec`, whatever path the user gave.
    """
    blocks = listener_blocks(head, nlp.get_pipe(head), nlp.config.interpolate()["components"][head])
    paths = [path for each, path, _ in blocks if not each.owns_engine]
    if paths not in ([], ["model.tok2vec"]):
        raise ListenersError(
            "`nlp.replace_listeners` can only replace a component's single listener, at "
            "`model.tok2vec`. Call `spacy_listeners.replace_listeners(nlp, component_name)`."
        )
    inline_variables(nlp, head)
