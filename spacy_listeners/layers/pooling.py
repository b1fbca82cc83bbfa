"""From a row for each piece to a row for each token."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model
from thinc.types import Floats2d, Floats3d, Ragged

from .output import Output


def pool_pieces(pooling: Model[Ragged, Floats2d]) -> Model[Output, Output]:
    """Apply a Thinc reduction to each layer."""
    return Model("pool_pieces", forward, init=init, layers=[pooling])


def forward(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
    (pooling,) = model.layers
    xp = model.ops.xp
    pooled, callbacks = zip(
        *(pooling(layer, is_train) for layer in _ragged(model, output)), strict=True
    )

    def backprop(d_pooled: Floats3d) -> Floats3d:
        return xp.stack([bp(d).dataXd for bp, d in zip(callbacks, d_pooled, strict=True)])

    return Output(xp.stack(pooled), output.lengths), backprop


def init(model: Model, X: Output, Y: Any = None) -> None:
    model.layers[0].initialize(X=_ragged(model, X)[0])


def _ragged(model: Model, output: Output) -> list[Ragged]:
    lengths = model.ops.asarray1i(output.lengths.astype("int32"))  # type: ignore[arg-type]
    return [Ragged(layer, lengths) for layer in output.rows]
