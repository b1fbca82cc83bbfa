"""The encoder as a Thinc layer."""

from collections.abc import Callable
from typing import Any

from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d

from ...engine.engine import Engine, discard
from ...engine.output import TOKEN_VECTORS, Backprop, Output, View
from ...engine.settings import Settings
from .shim import EncoderShim


def transformer(settings: Settings) -> Model[list[Doc], list[Floats2d]]:
    """Called by itself, it gives `[tokens, width]`: the mean of each token's last-layer pieces."""
    shim = EncoderShim(Engine(settings))
    return Model("encoder", forward, init=init, dims={"nO": None}, shims=[shim])


def get_engine(model: Model) -> Engine:
    (shim,) = model.shims
    return shim.engine  # type: ignore[attr-defined]


def is_transformer(model: Any) -> bool:
    return isinstance(model, Model) and any(isinstance(s, EncoderShim) for s in model.shims)


def nodes_of(component: Any) -> list[Model]:
    """Every layer of a model, or of a pipeline component's model if it has one."""
    model = getattr(component, "model", component)
    return list(model.walk()) if isinstance(model, Model) else []


def engines_in(component: Any) -> list[Engine]:
    """The engines that a component owns: a shared encoder's, or those of a head's wrappers."""
    return [get_engine(node) for node in nodes_of(component) if is_transformer(node)]


def run(model: Model, docs: list[Doc], view: View, *, learn: bool) -> tuple[list[Output], Backprop]:
    """Encode for the layer's owner. With `learn`, the callback trains the weights."""
    engine = get_engine(model)
    if learn:
        return engine.begin_update(model.ops, docs, view)
    return engine.predict(model.ops, docs, view, engine), discard


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list[Floats2d], Callable]:
    outputs, backprop_encoder = run(model, docs, TOKEN_VECTORS, learn=is_train)
    shapes = [output.rows.shape for output in outputs]

    def backprop(d_vectors: list[Floats2d]) -> list[Doc]:
        backprop_encoder([d.reshape(shape) for d, shape in zip(d_vectors, shapes, strict=True)])  # type: ignore[misc]
        return []

    return [output.rows[0] for output in outputs], backprop


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    engine = get_engine(model)
    engine.initialize()
    model.set_dim("nO", engine.snapshot.encoder.config.width)
