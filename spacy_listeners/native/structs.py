"""The structs of c/native.h and c/heads.h. The C trusts every pointer and size in them."""

import ctypes
import math
from typing import Any

import numpy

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
        *_fields(ctypes.c_void_p, "panels order sums scales bias down up"),
    ]


class Norm(Struct):
    _fields_ = _fields(ctypes.c_void_p, "gain bias")


class Layer(Struct):
    _fields_ = [
        *_fields(Linear, "qkv mix expand gate contract"),
        *_fields(Norm, "qkv_norm expand_norm attention_norm output_norm"),
        ("reach", ctypes.c_int64),
        ("rotation", ctypes.c_void_p),
    ]


class Table(Struct):
    _fields_ = _fields(ctypes.c_void_p, "values scales")


class Model(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "width embedding_width n_heads max_window"),
        ("epsilon", ctypes.c_double),
        ("distance_bias", ctypes.c_void_p),
        *_fields(Table, "pieces types cues positions"),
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


class Dense(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "n_rows n_threads vector_width n_terms"),
        ("epsilon", ctypes.c_double),
        *_fields(ctypes.c_void_p, "vectors terms outputs inputs bytes rows"),
        ("norm", Norm),
        ("linear", Linear),
    ]


class Trees(Struct):
    _fields_ = [
        *_fields(ctypes.c_int64, "n_sentences n_threads width reach longest"),
        *_fields(ctypes.c_double, "scale bonus temperature"),
        *_fields(ctypes.c_void_p, "starts queries keys to_head to_dependent"),
        *_fields(ctypes.c_void_p, "heads probabilities scores numbers"),
    ]


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def aligned(dtype: type, *shape: int) -> numpy.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * numpy.dtype(dtype).itemsize
    memory = numpy.empty(size + CACHE_LINE - 1, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)
