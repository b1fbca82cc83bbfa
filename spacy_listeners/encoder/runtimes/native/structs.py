"""The structs of c/native.h, and how they are filled from an encoder's weights.

The C trusts every pointer and size, so each weight's shape and type is checked here.
"""

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy

from ....errors import ListenersError
from ...config import EncoderConfig
from ...weights import lora
from ...weights.quantized import quantize_rows
from ...weights.weight import Weight
from .extension import CONSTANTS, C, Kernel

ACTIVATIONS = {
    "gelu": 1,
    "gelu_new": 2,
    "gelu_fast": 2,
    "gelu_pytorch_tanh": 2,
    "silu": 3,
    "relu": 4,
}
CACHE_LINE = 64


class Struct(ctypes.Structure):
    """Takes arrays for its pointers, and keeps alive all that it points to."""

    def __init__(self, **fields: Any) -> None:
        self.kept = fields
        super().__init__(
            **{k: v.ctypes.data if isinstance(v, numpy.ndarray) else v for k, v in fields.items()}
        )


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Linear(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "n_inputs n_outputs activation rank has_outliers"),
        *_fields(ctypes.c_void_p, "panels sums scales bias down up"),
    ]


class Norm(Struct):
    _fields_ = _fields(ctypes.c_void_p, "gain bias")


class Layer(Struct):
    _fields_ = [
        *_fields(Linear, "qkv mix expand contract"),
        *_fields(Norm, "attention_norm output_norm"),
    ]


class Model(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "width embedding_width n_heads max_window"),
        ("epsilon", ctypes.c_double),
        *_fields(
            ctypes.c_void_p, "distance_bias pieces piece_scales positions position_scales type"
        ),
        ("norm", Norm),
        ("projection", Linear),
    ]


class Call(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "start stop n_threads n_chunks"),
        *_fields(ctypes.c_int64, "max_rows max_columns max_rank attention_size"),
        *_fields(ctypes.c_void_p, "model layers ids windows chunks states outputs"),
        *_fields(ctypes.c_void_p, "wide narrow bytes rows adapted attention"),
    ]


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def aligned(dtype: type, *shape: int) -> numpy.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * numpy.dtype(dtype).itemsize
    memory = numpy.empty(size + CACHE_LINE - 1, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


class Builder:
    """Makes the structs for one kernel from fp32 weights, or from their stored int8 form."""

    def __init__(self, config: EncoderConfig, weights: Mapping[str, Weight], kernel: Kernel):
        self.config = config
        self.weights = dict(weights)
        self.kernel = kernel
        self.rank = lora.rank_of(weights) or 0

    def model(self, with_embeddings: bool) -> Model:
        config = self.config
        fields = self._embeddings() if with_embeddings else {}
        if config.family == "mpnet":
            table = self._array("embeddings.attention_bias.weight", 32, config.n_heads)
            fields["distance_bias"] = table[_distance_buckets(config.max_window)].T.copy()
        return Model(
            width=config.width,
            embedding_width=config.embedding_width,
            n_heads=config.n_heads,
            max_window=config.max_window,
            epsilon=config.layer_norm_eps,
            **fields,
        )

    def layer(self, group: int) -> Layer:
        config, name = self.config, f"layers.{group}"
        width, inner = config.width, config.intermediate_width
        activation = ACTIVATIONS[config.activation]
        return Layer(
            qkv=self._linear(f"{name}.mha.input", 3 * width, width, has_outliers=True),
            mix=self._linear(f"{name}.mha.output", width, width),
            expand=self._linear(
                f"{name}.ffn.intermediate", inner, width, activation=activation, has_outliers=True
            ),
            contract=self._linear(f"{name}.ffn.output", width, inner),
            attention_norm=self._norm(f"{name}.attn_residual_layer_norm", width),
            output_norm=self._norm(f"{name}.ffn_residual_layer_norm", width),
        )

    def _embeddings(self) -> dict[str, Any]:
        config, width = self.config, self.config.embedding_width
        fields: dict[str, Any] = {"norm": self._norm("embeddings.embed_output_layer_norm", width)}
        for kind, skip in (("piece", 0), ("position", config.first_position)):
            n_rows = config.n_pieces if kind == "piece" else config.n_positions
            values, scales = self._table(f"embeddings.{kind}_embeddings", n_rows, width)
            fields |= {f"{kind}s": values[skip:], f"{kind}_scales": scales[skip:]}
        if config.n_types:
            fields["type"] = self._array("embeddings.type_embeddings.weight", config.n_types, width)
        else:
            fields["type"] = numpy.zeros(width, numpy.float32)
        if width != config.width or config.family == "albert":
            fields["projection"] = self._linear("embeddings.projection", config.width, width)
        return fields

    def _table(self, name: str, n_rows: int, width: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        if f"{name}.scales" in self.weights:
            return self._int8(name, n_rows, width)
        weight = self._weight(f"{name}.weight", n_rows, width)
        return weight.prepared("int8 rows", lambda: self._int8(name, n_rows, width))

    def _norm(self, name: str, width: int) -> Norm:
        gain, bias = (self._array(f"{name}.{part}", width) for part in ("weight", "bias"))
        return Norm(gain=gain, bias=bias)

    def _linear(self, name: str, n_outputs: int, n_inputs: int, **settings: int) -> Linear:
        weight = self._weight(f"{name}.weight", n_outputs, n_inputs)
        key = ("panels", self.kernel.panel_width)
        fields = weight.prepared(key, lambda: self._pack(*self._int8(name, n_outputs, n_inputs)))
        if f"{name}.scales" in self.weights:  # Equal int8 values may come with other scales.
            fields = fields | {"scales": self._int8(name, n_outputs, n_inputs)[1]}
        if f"{name}.lora_down" in self.weights or f"{name}.lora_up" in self.weights:
            rank = self.rank
            fields = fields | {
                "rank": rank,
                "down": self._array(f"{name}.lora_down", rank, n_inputs),
                "up": self._array(f"{name}.lora_up", n_outputs, rank).T.copy(),
            }
        bias = self._array(f"{name}.bias", n_outputs)
        return Linear(n_inputs=n_inputs, n_outputs=n_outputs, bias=bias, **settings, **fields)

    def _pack(self, values: numpy.ndarray, scales: numpy.ndarray) -> dict[str, Any]:
        n_outputs, n_inputs = values.shape
        depth = round_up(n_inputs, CONSTANTS["GROUP"])
        panels = aligned(numpy.int8, round_up(n_outputs, self.kernel.panel_width), depth)
        panels.fill(0)
        sums = numpy.empty(n_outputs, numpy.int32)
        source, *targets = (array.ctypes.data for array in (values, panels, sums))
        C.pack(self.kernel.address, source, n_outputs, n_inputs, *targets)
        return {"panels": panels, "sums": sums, "scales": scales}

    def _int8(self, name: str, n_rows: int, n_columns: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        """A matrix's int8 values and its scales, whichever form it is held in."""
        if f"{name}.scales" not in self.weights:
            return quantize_rows(self._array(f"{name}.weight", n_rows, n_columns))
        values = self._array(f"{name}.weight", n_rows, n_columns, dtype=numpy.int8)
        return values, self._array(f"{name}.scales", n_rows)

    def _array(self, name: str, *shape: int, dtype: type = numpy.float32) -> numpy.ndarray:
        array = self._weight(name, *shape).array
        if array.dtype != dtype:
            raise _damaged(name, f"holds {array.dtype} in place of {numpy.dtype(dtype)}")
        return numpy.require(array, requirements=["C", "A"])

    def _weight(self, name: str, *shape: int) -> Weight:
        if name not in self.weights:
            raise _damaged(name, "is missing")
        if self.weights[name].shape != shape:
            raise _damaged(name, f"has the shape {self.weights[name].shape} in place of {shape}")
        return self.weights[name]


def _damaged(name: str, problem: str) -> ListenersError:
    return ListenersError(
        f"The encoder's weight {name!r} {problem}. Its file is damaged: restore or remake it."
    )


def _distance_buckets(max_window: int) -> numpy.ndarray:
    """MPNet's bucket for each offset of a key from its query, from `1 - max_window` upwards."""
    offsets = numpy.arange(1 - max_window, max_window)
    bucket_starts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
    return numpy.searchsorted(bucket_starts, abs(offsets), "right") + 16 * (offsets > 0)
