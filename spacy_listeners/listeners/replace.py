"""Giving a head its own encoder, by replacing its listener with a wrapper."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import set_dot_to_object
from thinc.api import Model

from ..errors import ListenersError, ListenersWarning
from .blocks import encoder_block, get_component, inline_variables, listener_blocks
from .layers.find import WRAPPER, Listener, listening
from .layers.link import link_of
from .layers.listener import init_for, to_vectors
from .layers.transformer import get_engine, run, transformer
from .wiring import encoders_before, is_apart, wire


def replace_listeners(
    nlp: Language, component: str, *, upstream: str | None = None, **settings: Any
) -> None:
    """Give a component its own copy of the encoder for each of its listeners.

    Unlike `nlp.replace_listeners`, this finds the listeners itself, however many there are and
    wherever they lie, and works on disabled components. If it fails, nothing has changed.

    upstream: Replace only the listeners of the shared encoder with this name.
    settings: Encoder settings for the copy, such as `lora_rank`. The copy inherits the others.
    """
    listeners = listening(get_component(nlp, component))
    get_component(nlp, upstream or component)
    wire(nlp)
    chosen = [x for x in listeners if upstream in (None, x.link.resolve(is_train=True).name)]
    if not chosen:
        raise ListenersError(
            f"{component!r} has no listener to {repr(upstream) if upstream else 'an encoder'}. "
            "Name a head that has not been replaced yet."
        )
    _replace(nlp, component, chosen, settings)


def give_encoders_to_learners(nlp: Language, exclude: Collection[str]) -> None:
    """Replace the listeners of heads that are to train, and have no shared encoder to follow."""
    for name, head in nlp.pipeline:
        for listener in listening(head) if name not in exclude else ():
            link = listener.link
            if link.shared not in encoders_before(nlp, name).values() and is_apart(nlp, name, link):
                link.announce_copy()
                _replace(nlp, name, [listener], {})


def _replace(nlp: Language, name: str, listeners: list[Listener], settings: dict[str, Any]) -> None:
    wrappers = {each: wrapped_copy(each.layer) for each in listeners}
    for each in wrappers.values():
        get_engine(each.layers[0]).prepare_change(settings)()
    blocks = listener_blocks(nlp, name, nlp.config.interpolate())
    inline_variables(nlp, name)  # Nothing fails from here on.
    for listener, path, block in blocks:
        if listener in wrappers:
            engine = listener.link.resolve()
            if engine in encoders_before(nlp, None).values():
                encoder = nlp.get_pipe_config(engine.name)["model"]
            else:
                encoder = encoder_block(engine.settings)
            wrapped = wrap_block(encoder | settings, block)
            set_dot_to_object(nlp.get_pipe_config(name), path, wrapped)
            swap(nlp.get_pipe(name), listener.layer, wrappers[listener])
            listener.link.attach(None)
    wire(nlp)


def wrapped_copy(listener: Model) -> Model:
    """A wrapper with a copy of the listener, and of the encoder that it predicts from."""
    encoder = transformer(copy.deepcopy(link_of(listener).resolve()))
    encoder.ops = listener.ops
    return wrap_listener(encoder, listener, None)


def swap(head: Any, old: Model, new: Model) -> None:
    """Put a layer in the place of another, in a component's model."""
    if head.model is old:
        head.model = new
    else:
        head.model.replace_node(old, new)


def wrap_listener(copied_encoder: Model, listener: Model, component: Any) -> Model:
    """spaCy's `replace_listener` hook: a wrapper that gives what the listener gave."""
    link = link_of(listener)
    engine = link.resolve()
    if message := link.mismatch(engine):
        warnings.warn(message, ListenersWarning, stacklevel=2)
    get_engine(copied_encoder).optimizer_keys.borrow_from(engine.optimizer_keys)
    # Unlike `Model.copy`, this keeps the ids by which an optimizer knows the listener's layers.
    return wrapper(copied_encoder, copy.deepcopy(listener))


def wrap_block(encoder: Mapping[str, Any], listener_block: Any) -> dict[str, Any]:
    """spaCy's `replace_listener_cfg` hook: the config block of a wrapper."""
    return copy.deepcopy({**encoder, "wrapped_listener": listener_block})


def check_for_spacy(nlp: Language, head: str) -> None:
    """Refuse what `nlp.replace_listeners` would get wrong, before it edits anything.

    That method passes `wrap_block` the head's `model.tok2vec`, whatever path the user gave.
    """
    blocks = listener_blocks(nlp, head, nlp.config.interpolate())
    paths = [path for each, path, _ in blocks if not each.owns_engine]
    if paths not in ([], ["model.tok2vec"]):
        raise ListenersError(
            "`nlp.replace_listeners` can only replace a component's single listener, at "
            "`model.tok2vec`. Call `spacy_listeners.replace_listeners(nlp, component_name)`."
        )
    inline_variables(nlp, head)


def wrapper(encoder: Model, listener: Model) -> Model:
    """A layer that gives what the listener would, from an encoder of its own.

    Replacement and loading both build wrappers here, so they make the same tree of layers. The
    wrapper takes the two layers over: pass copies of any that are in use elsewhere.
    """
    if listener not in [each.layer for each in listening(listener)]:
        raise ListenersError(
            "`wrapped_listener` must be a block with one of this package's listeners, such as "
            '@architectures = "spacy-listeners.LastLayerListener.v1".'
        )
    link, engine = link_of(listener), get_engine(encoder)
    link.own()
    engine.settings = replace(engine.settings, view=link.view)
    dims = {"nO": listener.maybe_get_dim("nO")}
    return Model(WRAPPER, _forward, init=_init, dims=dims, layers=[encoder, listener])


def _forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list, Callable]:
    encoder, listener = model.layers
    link = link_of(listener)
    outputs, backprop = run(encoder, docs, link.view, learn=is_train and link.grad_factor != 0)
    return to_vectors(listener, get_engine(encoder), outputs, backprop, is_train)


def _init(model: Model, X: Any = None, Y: Any = None) -> None:
    encoder, listener = model.layers
    encoder.initialize()
    link_of(listener).follow(get_engine(encoder))
    init_for(listener, get_engine(encoder))
    model.set_dim("nO", listener.get_dim("nO"))
