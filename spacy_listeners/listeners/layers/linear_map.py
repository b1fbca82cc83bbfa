"""A learned map from an encoder's vectors to those that a head expects."""

from collections.abc import Callable
from typing import Any

import numpy
from thinc.api import Model
from thinc.types import Floats3d

from ...engine.output import Output


def learned_map(width: int | None, n_outputs: int | None) -> Model[Output, Output]:
    """Maps `[layers, rows, encoder's width]` to `[n_outputs, rows, width]`.

    Each output has its own `W` and `b`, which start as the identity, and reads one layer: see
    `layers_read`. A size that is `None` stays as in the input.
    """
    dims = {"nO": width, "n_outputs": n_outputs}
    return Model("linear_map", forward, init=init, dims=dims, params={"W": None, "b": None})


def layers_read(n_layers: int, n_outputs: int) -> list[int]:
    """The layer that each output reads. They are spread evenly, and the last reads the last."""
    return numpy.linspace(n_layers - 1, 0, n_outputs).round().astype(int).tolist()[::-1]


def forward(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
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


def init(model: Model, X: Output, Y: Any = None) -> None:
    n_layers, _, n_inputs = X.rows.shape
    model.set_dim("nO", width := model.maybe_get_dim("nO") or n_inputs)
    model.set_dim("n_outputs", n_outputs := model.maybe_get_dim("n_outputs") or n_layers)
    xp: Any = model.ops.xp
    model.set_param("W", xp.stack([xp.eye(width, n_inputs, dtype="float32")] * n_outputs))
    model.set_param("b", model.ops.alloc2f(n_outputs, width))
