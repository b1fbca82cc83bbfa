"""The optional layers inside a listener: pooling pieces, mixing layers, and a learned map."""

from collections.abc import Callable
from typing import Any

import numpy
from thinc.api import Model
from thinc.types import Floats2d, Floats3d, Ragged

from ...engine.output import Output
from ...errors import ListenersError


def learned_map(width: int | None, n_outputs: int | None) -> Model[Output, Output]:
    """Maps `[layers, rows, encoder's width]` to `[n_outputs, rows, width]`.

    Each output has its own `W` and `b`, which start as the identity, and reads one layer: see
    `layers_read`. A size that is `None` stays as in the input.
    """
    dims = {"nO": width, "n_outputs": n_outputs}
    return Model("linear_map", _map, init=_init_map, dims=dims, params={"W": None, "b": None})


def layers_read(n_layers: int, n_outputs: int) -> list[int]:
    """The layer that each output reads. They are spread evenly, and the last reads the last."""
    return numpy.linspace(n_layers - 1, 0, n_outputs).round().astype(int).tolist()[::-1]


def _map(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
    ops: Any = model.ops
    W: Any = model.get_param("W")
    b: Any = model.get_param("b")
    read = layers_read(len(output.rows), len(W))
    X = [ops.as_contig(output.rows[i]) for i in read]

    def backprop(dY: Any) -> Floats3d:
        dX = ops.alloc3f(*output.rows.shape)
        for i, d, weights in zip(read, dY, W, strict=True):
            dX[i] += ops.gemm(d, weights)
        dW = [ops.gemm(d, x, trans1=True) for d, x in zip(dY, X, strict=True)]
        model.inc_grad("W", ops.xp.stack(dW))
        model.inc_grad("b", dY.sum(axis=1))
        return dX

    Y = [ops.gemm(x, weights, trans2=True) for x, weights in zip(X, W, strict=True)]
    return Output(ops.xp.stack(Y) + b[:, None], output.lengths), backprop


def _init_map(model: Model, X: Output, Y: Any = None) -> None:
    n_layers, _, n_inputs = X.rows.shape
    model.set_dim("nO", width := model.maybe_get_dim("nO") or n_inputs)
    model.set_dim("n_outputs", n_outputs := model.maybe_get_dim("n_outputs") or n_layers)
    xp: Any = model.ops.xp
    model.set_param("W", xp.stack([xp.eye(width, n_inputs, dtype="float32")] * n_outputs))
    model.set_param("b", model.ops.alloc2f(n_outputs, width))


def pool_pieces(pooling: Model[Ragged, Floats2d]) -> Model[Output, Output]:
    """From a row for each piece to a row for each token, by a Thinc reduction on each layer."""
    return Model("pool_pieces", _pool, init=_init_pool, layers=[pooling])


def _pool(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
    (pooling,) = model.layers
    xp = model.ops.xp
    pooled, callbacks = zip(
        *(pooling(layer, is_train) for layer in _ragged(model, output)), strict=True
    )

    def backprop(d_pooled: Floats3d) -> Floats3d:
        return xp.stack([bp(d).dataXd for bp, d in zip(callbacks, d_pooled, strict=True)])

    return Output(xp.stack(pooled), output.lengths), backprop


def _init_pool(model: Model, X: Output, Y: Any = None) -> None:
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


def scalar_weighting() -> Model[Output, Output]:
    """`scale * sum(softmax(weights) * layers)`, which starts as the mean of the layers."""
    return Model("scalar_weighting", _mix, init=_init_mix, params={"weights": None, "scale": None})


def _mix(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
    xp: Any = model.ops.xp
    shares: Any = model.ops.softmax(model.get_param("weights"))
    scale: Any = model.get_param("scale")
    layers = output.rows

    def backprop(d_mixed: Floats3d) -> Floats3d:
        d_factors = xp.einsum("lnw,nw->l", layers, d_mixed[0])
        d_scale = (d_factors * shares).sum(keepdims=True)
        model.inc_grad("scale", d_scale)
        model.inc_grad("weights", scale * shares * (d_factors - d_scale))
        return (scale * shares)[:, None, None] * d_mixed

    mixed = xp.einsum("l,lnw->nw", scale * shares, layers)
    return Output(mixed[None], output.lengths), backprop


def _init_mix(model: Model, X: Output, Y: Any = None) -> None:
    model.set_param("weights", model.ops.alloc1f(len(X.rows)))
    model.set_param("scale", model.ops.alloc1f(1) + 1)
