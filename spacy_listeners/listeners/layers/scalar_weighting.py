"""A learned mix of an encoder's layers."""

from collections.abc import Callable
from typing import Any

from thinc.api import Model
from thinc.types import Floats3d

from ...engine.output import Output


def scalar_weighting() -> Model[Output, Output]:
    """`scale * sum(softmax(weights) * layers)`, which starts as the mean of the layers."""
    return Model("scalar_weighting", forward, init=init, params={"weights": None, "scale": None})


def forward(model: Model, output: Output, is_train: bool) -> tuple[Output, Callable]:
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


def init(model: Model, X: Output, Y: Any = None) -> None:
    model.set_param("weights", model.ops.alloc1f(len(X.rows)))
    model.set_param("scale", model.ops.alloc1f(1) + 1)
