"""The encoder as a Thinc layer."""

from collections.abc import Callable
from typing import Any

from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d, Floats3d

from ..engine.encoding import encode, predict
from ..engine.output import TOKEN_VECTORS, Backprop, Output, View
from ..engine.settings import Settings
from .shim import EncoderShim


def transformer(settings: Settings) -> Model[list[Doc], list[Floats2d]]:
    """Called by itself, it gives each token the mean of its pieces in the last layer."""
    return Model("encoder", forward, init=init, dims={"nO": None}, shims=[EncoderShim(settings)])


def get_shim(model: Model) -> EncoderShim:
    (shim,) = model.shims
    return shim  # type: ignore[return-value]


def is_transformer(model: Any) -> bool:
    return isinstance(model, Model) and any(isinstance(s, EncoderShim) for s in model.shims)


def transformers_in(component: Any) -> list[Model]:
    model = getattr(component, "model", None)
    return list(filter(is_transformer, model.walk())) if isinstance(model, Model) else []


def run(model: Model, docs: list[Doc], view: View, *, learn: bool) -> tuple[list[Output], Backprop]:
    """Encode for a single reader, whose gradient goes straight to the weights."""
    shim = get_shim(model)
    shim.settle()
    if not learn or not shim.loaded.encoder.rates:
        return predict(shim, model.ops, docs, view, shim), lambda gradients: None
    views, backprop_views = encode(shim, model.ops, docs, [view], train=True)

    def backprop(gradients: list[Floats3d]) -> None:
        backprop_views({(view, i): gradient for i, gradient in enumerate(gradients)})

    return views[view], backprop


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list[Floats2d], Callable]:
    outputs, backprop_encoder = run(model, docs, TOKEN_VECTORS, learn=is_train)
    shapes = [output.rows.shape for output in outputs]

    def backprop(d_vectors: list[Floats2d]) -> list[Doc]:
        backprop_encoder([d.reshape(shape) for d, shape in zip(d_vectors, shapes, strict=True)])  # type: ignore[misc]
        return []

    return [output.rows[0] for output in outputs], backprop


def init(model: Model, X: Any = None, Y: Any = None) -> None:
    shim = get_shim(model)
    shim.initialize()
    model.set_dim("nO", shim.loaded.encoder.config.width)
