"""A stand-in for CuPy and a CUDA card, so that code for devices is tested without one.

Its arrays hold numpy arrays, and refuse to mix with them wherever CuPy's do. torch's tensors stay
in the CPU's memory, on the device "cpu:0", and Thinc turns them into these arrays.
"""

import operator
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy
import spacy.util
import thinc.util
import torch
from srsly.msgpack import _msgpack_numpy
from thinc.api import CupyOps, NumpyOps

TAKE_NUMPY = {"array", "asarray", "asanyarray"}
"""The functions that copy a numpy array to the device."""


def _to_host(value, strict):
    if isinstance(value, ndarray):
        return value._host
    if strict and isinstance(value, numpy.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_to_host(each, strict) for each in value)
    return value


def _to_device(value):
    """A reduction too gives an array, with no dimensions."""
    if isinstance(value, numpy.ndarray | numpy.generic):
        return ndarray(numpy.asarray(value))
    return type(value)(map(_to_device, value)) if type(value) in (list, tuple) else value


def on_device(function, strict=True):
    """A numpy function as CuPy has it. If `strict`, it refuses numpy arrays."""

    def call(*arguments, **options):
        options = {name: _to_host(value, strict) for name, value in options.items()}
        return _to_device(function(*_to_host(arguments, strict), **options))

    return call


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host):
        self._host = host

    def get(self, stream=None):
        return self._host.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("ctypes", "data"):
            raise AttributeError(name)
        found = getattr(self._host, name)
        return on_device(found) if callable(found) else _to_device(found)

    def __getitem__(self, index):
        return _to_device(self._host[_to_host(index, strict=False)])

    def __setitem__(self, index, value):
        self._host[_to_host(index, strict=False)] = _to_host(value, strict=True)

    def __iter__(self):
        return map(_to_device, self._host)

    def __repr__(self):
        return f"cupy.{self._host!r}"


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHERS = "lt le eq ne gt ge neg abs invert len bool int float format dlpack dlpack_device"
for _name in [*(side + op for op in _BINARY.split() for side in ("", "r", "i")), *_OTHERS.split()]:
    setattr(ndarray, f"__{_name}__", on_device(getattr(numpy.ndarray, f"__{_name}__")))
ndarray.__index__ = on_device(operator.index)


class Module:
    """`cupy`, or one of its submodules."""

    ndarray = ndarray
    cuda = MagicMock()

    def __init__(self, host):
        self._host = host

    def __getattr__(self, name):
        found = getattr(self._host, name)
        if name in ("linalg", "random"):
            return Module(found)
        if name in TAKE_NUMPY:
            return lambda data, *rest, **options: on_device(found, strict=False)(
                data.copy() if isinstance(data, numpy.ndarray) else data, *rest, **options
            )
        return on_device(found) if callable(found) and not isinstance(found, type) else found


cupy = Module(numpy)
cupy.save = on_device(numpy.save, strict=False)
cupy.load = on_device(numpy.load)
cupy.split = lambda array, places, **options: on_device(numpy.split)(
    array, numpy.asarray(places).tolist(), **options
)


def install(monkeypatch):
    """Make Thinc see a CUDA card, which `spacy.require_gpu()` then takes: see the fixture `gpu`."""
    monkeypatch.setattr(CupyOps, "xp", cupy)
    for name in {*vars(CupyOps)} & {*dir(NumpyOps)} - {"asarray", "to_numpy"}:
        if not name.startswith("_") and callable(method := getattr(NumpyOps(), name)):
            monkeypatch.setattr(CupyOps, name, staticmethod(on_device(method)))
    with_cuda = SimpleNamespace(**vars(torch))
    with_cuda.cuda = SimpleNamespace(current_device=lambda: 0)
    with_cuda.device = lambda name: torch.device(name.replace("cuda", "cpu"))
    for name, value in {
        "cupy": cupy,
        "torch": with_cuda,
        "is_torch_cuda_array": torch.is_tensor,
        "cupy_from_dlpack": lambda capsule: ndarray(torch.from_dlpack(capsule).detach().numpy()),
        **dict.fromkeys(["has_cupy", "has_cupy_gpu", "has_gpu"], True),
    }.items():
        monkeypatch.setattr(thinc.util, name, value)
    monkeypatch.setattr(spacy.util, "get_async", lambda stream, array: cupy.array(array))
    monkeypatch.setattr(_msgpack_numpy, "cupy", cupy, raising=False)
    monkeypatch.setattr(_msgpack_numpy, "has_cupy", True)
