"""The one kind of layer that our token heads are made of.

For each row it gives `W @ [normalized vector, relu(sum of table rows)] + b`. The table rows come
from its own table `E`, and from any others that the caller brings. The layer trains on Thinc's
ops. If the head's encoder predicts in C, so does the layer, in the same precision.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy
from numpy.typing import NDArray
from thinc.api import Model, glorot_uniform_init, to_numpy
from thinc.types import Floats2d

from ..encoder.weights.quantized import dequantize, quantize
from ..encoder.weights.weight import Weight
from ..listeners.layers.find import listeners_of
from ..native import heads as native
from ..native.extension import KERNELS

EPSILON = 1e-5
PARAMETERS = {
    "W": "W.weight",
    "b": "b",
    "E": "E.weight",
    "W_scales": "W.scales",
    "E_scales": "E.scales",
}
"""For each parameter, the name of its `Weight`, by which the encoder's int8 functions know it."""


class Inputs(NamedTuple):
    ids: NDArray
    """`[n, k]`: the rows of the layer's own table that each row adds up."""
    vectors: Sequence[Any] = ()
    """Arrays `[rows, width]` with n rows in all, if the layer reads vectors."""
    lookups: Sequence[tuple[Any, NDArray]] = ()
    """More tables, each with its ids `[n, k]`."""
    native: tuple[str, str] | None = None
    """The kernel and the precision to predict with in C, as `native_way` gives them."""


def dense(n_rows: int | None, width: int, n_outputs: int | None = None) -> Model[Inputs, Floats2d]:
    """A layer whose backprop gives the gradients of the vectors and of each lookup's table."""
    return Model(
        "dense",
        forward,
        init=init,
        dims={"nO": n_outputs, "nI": None, "n_rows": n_rows, "width": width},
        params=dict.fromkeys(PARAMETERS),
        attrs={"dropout_rate": 0.0, "prepared": _WeightCache()},
    )


def init(model: Model, X: Inputs | None = None, Y: Any = None) -> None:
    ops, width = model.ops, model.get_dim("width")
    model.set_dim("nI", width + (X.vectors[0].shape[1] if X and X.vectors else 0))
    model.set_param("W", glorot_uniform_init(ops, (model.get_dim("nO"), model.get_dim("nI"))))
    model.set_param("b", ops.alloc1f(model.get_dim("nO")))
    model.set_param("E", ops.alloc2f(model.get_dim("n_rows"), width))


def forward(model: Model, inputs: Inputs, is_train: bool) -> tuple[Floats2d, Callable]:
    if inputs.native and not is_train:
        return _predict_natively(model, inputs), lambda _: None
    ops: Any = model.ops
    W: Any
    W, E = map(model.get_param, "WE")
    if model.has_param("W_scales"):
        W, E = (ops.asarray(_weights(model, "fp32")[PARAMETERS[name]].array) for name in "WE")
    lookups = [(E, inputs.ids), *inputs.lookups]
    lookups = [(table, ops.asarray2i(ids.astype("int32"))) for table, ids in lookups]
    sums: Any = sum(table[column] for table, ids in lookups for column in ids.T)
    normal, scale = _normalized(ops, inputs.vectors, len(sums))
    X = ops.xp.concatenate([normal, ops.xp.maximum(sums, 0)], axis=1)
    rate = model.attrs["dropout_rate"] if is_train else 0
    if rate:
        mask = ops.get_dropout_mask(X.shape, rate)
        X *= mask

    def backprop(dY: Floats2d) -> tuple[Floats2d, list[Floats2d]]:
        model.inc_grad("W", product(dY.T, X))
        model.inc_grad("b", dY.sum(axis=0))
        dX = product(dY, W) * (mask if rate else 1)
        d_normal, d_sums = dX[:, : normal.shape[1]], dX[:, normal.shape[1] :] * (sums > 0)
        d_tables = [ops.alloc2f(*table.shape) for table, _ in lookups]
        for d_table, (_, ids) in zip(d_tables, lookups, strict=True):
            for column in ids.T:
                ops.scatter_add(d_table, ops.as_contig(column), d_sums)
        model.inc_grad("E", d_tables[0])
        if inputs.vectors:
            along = (d_normal * normal).mean(axis=1, keepdims=True)
            d_normal = (d_normal - d_normal.mean(axis=1, keepdims=True) - normal * along) * scale
        return d_normal, d_tables[1:]

    return product(X, W.T) + model.get_param("b"), backprop


def product(a: Any, b: Any) -> Any:
    """`a @ b`, on torch if that is loaded: numpy's threads would compete with torch's."""
    torch = sys.modules.get("torch")
    if torch and isinstance(a, numpy.ndarray):
        return (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()
    return a @ b


def _normalized(ops: Any, vectors: Sequence[Any], n_rows: int) -> tuple[Any, Any]:
    """A layer norm without parameters: the joined rows, and the factor that each one got."""
    if not vectors:
        return ops.alloc2f(n_rows, 0), None
    rows = ops.xp.concatenate(vectors)
    rows -= rows.mean(axis=1, keepdims=True)
    scale = ((rows * rows).mean(axis=1, keepdims=True) + EPSILON) ** -0.5
    return rows * scale, scale


# int8, and prediction in C


def native_way(tok2vec: Model) -> tuple[str, str] | None:
    """The kernel and the precision of a head's encoder, if that predicts in C."""
    engines = [listener.engine for listener in listeners_of(tok2vec)]
    encoders = [engine.snapshot.encoder for engine in engines if engine]
    return next(((each.kernel, each.precision) for each in encoders if each.kernel), None)


def store_in(precision: str, layers: Sequence[Model]) -> None:
    """Keep the matrices of any dense layers only in "int8", or in "fp32" so that they can learn."""
    for layer in (each for each in layers if each.name == "dense"):
        weights = _weights(layer, precision)
        for name, key in PARAMETERS.items():
            layer.set_param(
                name, layer.ops.xp.array(weights[key].array) if key in weights else None
            )


@dataclass
class _WeightCache:
    """A layer's parameters as `Weight`s, by precision. This cache is neither saved nor copied."""

    arrays: list[Any] = field(default_factory=list)
    bias: bytes = b""
    weights: dict[str, dict[str, Weight]] = field(default_factory=dict)

    def __reduce__(self) -> tuple:
        return _WeightCache, ()


def _weights(layer: Model, precision: str) -> dict[str, Weight]:
    """The layer's current parameters in "int8" or "fp32", under the names in `PARAMETERS`."""
    arrays = {key: layer.get_param(n) for n, key in PARAMETERS.items() if layer.has_param(n)}
    # Thinc's optimizer overwrites the arrays in place. The small bias shows that it has done so.
    cache, bias = layer.attrs["prepared"], to_numpy(arrays["b"]).tobytes()
    if cache.bias != bias or not all(map(operator.is_, cache.arrays, arrays.values())):
        cache = layer.attrs["prepared"] = _WeightCache(list(arrays.values()), bias)
    if precision not in cache.weights:
        stored = {key: Weight(to_numpy(array)) for key, array in arrays.items()}
        cache.weights[precision] = quantize(stored) if precision == "int8" else dequantize(stored)
    return cache.weights[precision]


def _predict_natively(layer: Model, inputs: Inputs) -> Floats2d:
    kernel_name, precision = cast(tuple, inputs.native)
    kernel, weights = KERNELS[kernel_name], _weights(layer, precision)
    matrix = [weights[key].array for key in ("b", "W.weight", "W.scales") if key in weights]
    linear, table = weights["W.weight"].prepared(
        kernel_name,
        lambda: (native.make_linear(kernel, *matrix), dequantize(weights)["E.weight"].array),
    )
    lookups = [(table, inputs.ids), *((to_numpy(each), ids) for each, ids in inputs.lookups)]
    vectors = list(map(to_numpy, inputs.vectors))
    return layer.ops.xp.asarray(native.run_dense(kernel, linear, vectors, lookups, EPSILON))
