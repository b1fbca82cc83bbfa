"""One tensor of an encoder's weights, with all that is derived from it."""

import hashlib
import warnings
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import numpy

from ...compat.forks import cached_property

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


class Weight:
    """A value that never changes: training makes a new `Weight` in its place.

    So a digest or a prepared kernel never goes stale, any number of encoders may hold one
    `Weight`, and encoders that hold the same objects are known to be equal.

    values: A numpy array, or a torch tensor on any device. Only `tensor` imports torch.
    """

    def __init__(self, values: "numpy.ndarray | Tensor") -> None:
        self._values = values
        self._prepared: dict[Hashable, Any] = {}
        self.shape = tuple(values.shape)
        self.dtype = str(values.dtype).removeprefix("torch.")
        self.nbytes: int = values.nbytes
        self.device = "cpu" if isinstance(values, numpy.ndarray) else str(values.device)

    @property
    def array(self) -> numpy.ndarray:
        """The values for reading. On a CPU this is their own memory, and on a GPU a copy."""
        if isinstance(self._values, numpy.ndarray):
            return self._values
        return self._values.cpu().contiguous().numpy()

    @cached_property
    def tensor(self) -> "Tensor":
        """The values' own memory, as torch sees it."""
        if not isinstance(self._values, numpy.ndarray):
            return self._values
        import torch

        with warnings.catch_warnings(), torch.inference_mode(False):
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(self._values)

    @property
    def data(self) -> memoryview:
        return numpy.ascontiguousarray(self.array).data.cast("B")

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def key(self) -> str:
        """The name by which saved files refer to this tensor: its digest and its shape."""
        return f"{self.digest}-{'x'.join(map(str, self.shape))}"

    def deduplicated(self) -> "Weight":
        """The `Weight` with equal values that is in memory already, or else this one."""
        return _IN_MEMORY.setdefault((self.key, self.device), self)

    def to(self, device: str) -> "Weight":
        if self.device == device:
            return self
        import torch

        with torch.inference_mode(False):  # A tensor made in inference mode cannot be trained.
            moved = Weight(self.tensor.to(device))
        moved.digest = self.digest  # Hashing the copy would fetch it back from the device.
        return moved.deduplicated()

    def prepared(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` derives from these values, such as packed panels. It is made once per key."""
        if key not in self._prepared:
            self._prepared.setdefault(key, make())
        return self._prepared[key]


# Thinc loads each head alone, so only a table for the whole process can find equal weights.
_IN_MEMORY: WeakValueDictionary[tuple, Weight] = WeakValueDictionary()
