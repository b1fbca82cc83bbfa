"""From a row for each piece to a row for each token."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model
from thinc.types import Floats2d, Floats3d, Ragged

from ...engine.output import Output
from ...errors import ListenersError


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
    (pooling,) = model.layers
    sample = _ragged(model, X)[0]
    try:
        _, _ = pooling.initialize(X=sample).predict(sample).shape
    except (ValueError, TypeError, AttributeError) as error:
        raise bad_pooling(pooling.name) from error


def bad_pooling(value: Any) -> ListenersError:
    return ListenersError(
        f"`pooling` is {value!r}. Make it a block with a Thinc reduction, such as "
        '@layers = "reduce_max.v1", or leave it out for the mean.'
    )


def _ragged(model: Model, output: Output) -> list[Ragged]:
    lengths = model.ops.asarray1i(output.lengths.astype("int32"))  # type: ignore[arg-type]
    return [Ragged(layer, lengths) for layer in output.rows]
