"""A tensor of weights, with what is derived from it."""

import hashlib
from functools import cached_property
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..modules.kernels import Kernel, make_kernel


class Weight:
    """Its values never change: a write makes a new `Weight`. So nothing in here goes stale, any
    number of encoders may hold it, and encoders that hold the same ones have equal weights."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._kernels: dict[str, Kernel] = {}

    @property
    def data(self) -> memoryview:
        return self.tensor.cpu().contiguous().numpy().data.cast("B")

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def deduplicated(self) -> "Weight":
        """The one with equal values that is in memory already, or else this one."""
        return _IN_MEMORY.setdefault((self.digest, self.tensor.shape, self.tensor.device), self)

    def to(self, device: torch.device) -> "Weight":
        return (
            self if self.tensor.device == device else Weight(self.tensor.to(device)).deduplicated()
        )

    def kernel(self, precision: str) -> Kernel:
        if precision not in self._kernels:
            self._kernels[precision] = make_kernel(self.tensor, precision)
        return self._kernels[precision]


_IN_MEMORY: WeakValueDictionary[tuple, Weight] = WeakValueDictionary()
