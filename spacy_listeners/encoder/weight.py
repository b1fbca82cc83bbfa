"""A tensor of weights, with what is derived from it."""

from torch import Tensor

from .kernels import Kernel, make_kernel


class Weight:
    """Its values never change: a write makes a new `Weight`. So nothing in here goes stale."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, precision: str) -> Kernel:
        if precision not in self._kernels:
            self._kernels[precision] = make_kernel(self.tensor, precision)
        return self._kernels[precision]
