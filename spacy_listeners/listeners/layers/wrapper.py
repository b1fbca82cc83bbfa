"""An encoder joined to a listener: what a head has once its listener is replaced."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from spacy.tokens import Doc
from thinc.api import Model

from ...errors import ListenersError
from .find import WRAPPER, listening
from .link import link_of
from .listener import init_for, to_vectors
from .transformer import get_engine, run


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
    link = link_of(listener)
    link.own()
    engine = get_engine(encoder)
    engine.settings = replace(engine.settings, view=link.view)
    return Model(
        WRAPPER,
        forward,
        init=init,
        dims={"nO": listener.maybe_get_dim("nO")},
        layers=[encoder, listener],
    )


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list, Callable]:
    encoder, listener = model.layers
    link = link_of(listener)
    learn = is_train and link.grad_factor != 0
    outputs, backprop = run(encoder, docs, link.view, learn=learn)
    return to_vectors(listener, get_engine(encoder), outputs, backprop, is_train)


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    encoder, listener = model.layers
    encoder.initialize()
    link_of(listener).follow(get_engine(encoder))
    init_for(listener, get_engine(encoder))
    model.set_dim("nO", listener.get_dim("nO"))
