"""The one kind of layer that our token heads are made of.

For each row it gives `W @ [normalized vector, relu(sum of table rows)] + b`. The table rows come
from its own table `E`, and from any others that the caller brings. It trains on Thinc's ops, and
beside a native encoder it predicts in C, in that encoder's precision.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy
from numpy.typing import NDArray
from thinc.api import Model, glorot_uniform_init
from thinc.types import Floats2d

from ..encoder.weights.quantized import quantize_rows
from ..listeners.layers.find import listeners_of
from ..native import heads as native
from ..native.extension import KERNELS
from ..native.structs import Linear

EPSILON = 1e-5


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
    """Its backprop gives the gradient of the vectors, `[n, width]`, and of each lookup's table."""
    return Model(
        "dense",
        forward,
        init=init,
        dims={"nO": n_outputs, "nI": None, "n_rows": n_rows, "width": width},
        params=dict.fromkeys(("W", "b", "E", "W_scales", "E_scales")),
        attrs={"dropout_rate": 0.0, "prepared": _Prepared()},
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
    W, E = _in_fp32(model, "W"), _in_fp32(model, "E")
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
    """`a @ b`. Thinc's BLAS is several times slower, and numpy's threads would fight torch's."""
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


def round_to_int8(layers: Sequence[Model]) -> None:
    """Keep only the int8 form of the matrices in those of the layers that are dense."""
    for layer in layers:
        for name in "WE" if layer.name == "dense" else ():
            values, scales = _in_int8(layer, name)
            layer.set_param(name, layer.ops.xp.asarray(values))
            layer.set_param(f"{name}_scales", layer.ops.xp.asarray(scales))


def widen_to_fp32(layers: Sequence[Model]) -> None:
    """Undo `round_to_int8`, but for its rounding, so that the layers can learn again."""
    for layer in layers:
        for name in "WE" if layer.name == "dense" else ():
            layer.set_param(name, _in_fp32(layer, name))
            layer.set_param(f"{name}_scales", None)


def _in_fp32(layer: Model, name: str) -> Any:
    values: Any = layer.get_param(name)
    if layer.has_param(f"{name}_scales"):
        scales: Any = layer.get_param(f"{name}_scales")
        return values * scales[:, None]
    return values


def _in_int8(layer: Model, name: str) -> tuple[NDArray, NDArray]:
    values = layer.ops.to_numpy(layer.get_param(name))
    if layer.has_param(f"{name}_scales"):
        return values, layer.ops.to_numpy(layer.get_param(f"{name}_scales"))
    return quantize_rows(values)


@dataclass
class _Prepared:
    """A layer's weights as the kernel takes them. It is neither saved nor copied."""

    entry: tuple[object, Linear, NDArray] | None = None

    def __reduce__(self) -> tuple:
        return _Prepared, ()


def _predict_natively(layer: Model, inputs: Inputs) -> Floats2d:
    ops: Any = layer.ops
    kernel_name, precision = cast(tuple, inputs.native)
    kernel, bias = KERNELS[kernel_name], ops.to_numpy(layer.get_param("b"))
    # An optimizer writes in place, and moves the bias in every step.
    key = kernel, precision, id(layer.get_param("W")), bias.tobytes()
    entry = layer.attrs["prepared"].entry
    if entry is None or entry[0] != key:
        if precision == "int8":
            (values, scales), (table, table_scales) = _in_int8(layer, "W"), _in_int8(layer, "E")
            linear = native.make_linear(kernel, bias, values, scales)
            table = table * table_scales[:, None]
        else:
            linear = native.make_linear(kernel, bias, ops.to_numpy(_in_fp32(layer, "W")))
            table = ops.to_numpy(_in_fp32(layer, "E"))
        entry = layer.attrs["prepared"].entry = key, linear, table
    lookups = [(entry[2], inputs.ids), *((ops.to_numpy(t), ids) for t, ids in inputs.lookups)]
    vectors = list(map(ops.to_numpy, inputs.vectors))
    return ops.asarray(native.run_dense(kernel, entry[1], vectors, lookups, EPSILON))
