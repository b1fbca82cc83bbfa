"""The structs of c/native.h. The C trusts every pointer and size in them."""

import ctypes
import math
from typing import Any

import numpy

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


def pack(kernel: Kernel, values: numpy.ndarray, scales: numpy.ndarray) -> dict[str, Any]:
    """The fields of a `Linear` for an int8 matrix `[outputs, inputs]` and its scales."""
    n_outputs, n_inputs = values.shape
    depth = round_up(n_inputs, CONSTANTS["GROUP"])
    panels = aligned(numpy.int8, round_up(n_outputs, kernel.panel_width), depth)
    panels.fill(0)
    sums = numpy.empty(n_outputs, numpy.int32)
    source, *targets = (array.ctypes.data for array in (values, panels, sums))
    C.pack(kernel.address, source, n_outputs, n_inputs, *targets)
    return {"panels": panels, "sums": sums, "scales": scales}
