"""Calling c/heads.c. The C trusts every address and size, so they are checked here."""

import ctypes
from collections.abc import Sequence

import numpy
from numpy.typing import NDArray

from ..errors import ListenersError
from .extension import CONSTANTS, C, Kernel, pack, thread_limit
from .structs import Dense, Linear, Norm, Trees, aligned

ROWS_PER_THREAD = 200
"""Fewer rows than this are not worth starting a thread."""

Lookup = tuple[NDArray, NDArray]
"""A table `[rows, width]`, and for each of n rows the k table rows that it adds up, `[n, k]`."""


def make_linear(
    kernel: Kernel, bias: NDArray, values: NDArray, scales: NDArray | None = None
) -> Linear:
    """A layer from a matrix `[outputs, inputs]`: int8 with each output's scale, or else fp32."""
    if scales is not None:
        _check(values.dtype == numpy.int8 and scales.shape == bias.shape)
        scales = scales.astype(numpy.float32)
    _check(bias.shape == values.shape[:1])
    fields = pack(kernel, values, scales)
    n_outputs, n_inputs = values.shape
    bias = bias.astype(numpy.float32)
    return Linear(n_inputs=n_inputs, n_outputs=n_outputs, bias=bias, has_outliers=True, **fields)


def run_dense(
    kernel: Kernel,
    linear: Linear,
    vectors: Sequence[NDArray],
    lookups: Sequence[Lookup],
    epsilon: float,
) -> NDArray:
    """`[n, outputs]`, as `heads/dense.py` describes. `vectors` is empty or has n rows in all."""
    width = vectors[0].shape[1] if vectors else 0
    terms = numpy.hstack([_addresses(*each, linear.n_inputs - width) for each in lookups])
    n_rows, n_threads, block = len(terms), _n_threads(len(terms)), CONSTANTS["DENSE_ROWS"]
    vectors = [numpy.ascontiguousarray(each) for each in vectors]
    lengths = numpy.array([len(each) for each in vectors], numpy.int64)
    _check(not vectors or lengths.sum() == n_rows)
    firsts = numpy.array([_address(each, width) for each in vectors], numpy.int64)
    step = 4 * width
    rows = (firsts - step * (lengths.cumsum() - lengths)).repeat(lengths)
    outputs = numpy.empty((n_rows, linear.n_outputs), numpy.float32)
    call = Dense(
        n_rows=n_rows,
        n_threads=n_threads,
        vector_width=width,
        n_terms=terms.shape[1],
        epsilon=epsilon,
        vectors=(rows + step * numpy.arange(len(rows))).astype(numpy.uintp),
        terms=numpy.ascontiguousarray(terms),
        outputs=outputs,
        inputs=aligned(numpy.float32, n_threads, block, linear.n_inputs),
        bytes=aligned(numpy.uint8, n_threads, block, linear.n_inputs, CONSTANTS["GROUP"]),
        rows=aligned(numpy.uint8, n_threads, block, CONSTANTS["Row"]),
        norm=Norm(gain=numpy.ones(width, numpy.float32), bias=numpy.zeros(width, numpy.float32)),
        linear=linear,
    )
    C.run_dense(kernel.address, ctypes.addressof(call))
    return outputs


def find_trees(
    roles: Sequence[NDArray],
    rows: NDArray,
    starts: NDArray,
    given: NDArray,
    scale: float,
    bonus: float,
    temperature: float,
) -> tuple[NDArray, NDArray]:
    """Each word's head and its probability, as `heads/graph_parser/trees.py` describes."""
    queries, keys, to_head, to_dependent = roles
    lengths, width, reach = numpy.diff(starts), queries.shape[1], to_head.shape[1] // 2
    _check(starts[0] == 0 and starts[-1] == len(rows) == len(given) and lengths.min() > 0)
    longest, n_threads = int(lengths.max()), _n_threads(len(rows))
    heads, probabilities = given.astype(numpy.int64), numpy.empty(len(rows), numpy.float32)
    call = Trees(
        n_sentences=len(lengths),
        n_threads=n_threads,
        width=width,
        reach=reach,
        longest=longest,
        temperature=temperature,
        scale=scale,
        bonus=bonus,
        starts=starts.astype(numpy.int64),
        queries=_addresses(queries, rows, width),
        keys=_addresses(keys, rows, width),
        to_head=_addresses(to_head, rows, 2 * reach + 1),
        to_dependent=_addresses(to_dependent, rows, 2 * reach + 1),
        heads=heads,
        probabilities=probabilities,
        scores=numpy.empty((n_threads, 2 * longest, longest), numpy.float64),
        numbers=numpy.empty((n_threads, 2 * longest, longest + 4), numpy.int32),
    )
    C.find_trees(ctypes.addressof(call))
    return heads, probabilities


def _n_threads(n_rows: int) -> int:
    return max(1, min(thread_limit(), n_rows // ROWS_PER_THREAD, CONSTANTS["MAX_THREADS"]))


def _address(table: NDArray, width: int) -> int:
    """The address of a table, after checking that each row is `width` adjacent floats."""
    is_packed = not table.size or table.strides[1] == 4 or width == 1
    _check(table.dtype == numpy.float32 and table.shape[1] == width and is_packed)
    return table.ctypes.data


def _addresses(table: NDArray, ids: NDArray, width: int) -> NDArray:
    _check(not ids.size or 0 <= ids.min() <= ids.max() < len(table))
    return (_address(table, width) + table.strides[0] * ids.astype(numpy.int64)).astype(numpy.uintp)


def _check(fits: object) -> None:
    if not fits:
        raise ListenersError(
            "A head's input doesn't fit its weights. Check that its listener is the one that it "
            "was trained with, or restore its files from a good copy."
        )
