"""Reading a checkpoint's weight files as numpy arrays. Only a pickled one needs torch."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ..compat.extras import check_torch
from ..errors import ListenersError

FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def read_weights(path: Path) -> dict[str, NDArray]:
    """The tensors of one file, by their names. They may be mapped to the file.

    Floats of 16 bits or more keep their values. Any other tensor fails `is_float`.
    """
    try:
        return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, TypeError) as error:
        raise ListenersError(
            f"{path} is damaged, or holds something other than tensors. Download it again "
            "(in a git clone, with `git lfs pull`), or save it as safetensors."
        ) from error


def is_float(tensor: NDArray) -> bool:
    return tensor.dtype.kind == "f"


def _read_safetensors(path: Path) -> dict[str, NDArray]:
    """The `safetensors` package checks the file, but cannot give bf16 to numpy."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
    whole = numpy.asarray(numpy.memmap(path, "uint8", "r"))
    start = 8 + int(whole[:8].view("<u8")[0])
    header = json.loads(whole[8:start].tobytes())
    tensors = {}
    for name in names:
        entry = header[name]
        data = whole[start:][slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":  # It is the upper half of an fp32 number.
            data = (data.view("<u2").astype("uint32") << 16).view("float32").reshape(entry["shape"])
        elif entry["dtype"] in FLOATS:
            data = data.view(FLOATS[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = data
    return tensors


def _read_pickle(path: Path) -> dict[str, NDArray]:
    check_torch(f"Reading {path.name}")
    import torch

    def as_array(value: Any) -> NDArray:
        if torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1:
            return value.detach().float().numpy()
        return numpy.zeros(0, "uint8")

    tensors = {**torch.load(path, map_location="cpu", weights_only=True)}
    return {name: as_array(tensors.pop(name)) for name in list(tensors)}
