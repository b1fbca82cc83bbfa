"""What the torch runtime needs of a network, packed or padded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .dense import Dense


class Network(nn.Module):
    """An encoder's modules. Their parameters have only shapes, until weights are put in."""

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        """Yield `[pieces, width]` at each height above `start`: see `Runtime.run`."""
        raise NotImplementedError

    def dense_layers(self) -> dict[str, Dense]:
        """The linear layers that have a precision and can take an adapter, by name."""
        return {name: module for name, module in self.named_modules() if isinstance(module, Dense)}


class SkipInit(TorchFunctionMode):
    """A context in which new modules draw no initial values.

    Drawing them, even on the meta device, makes torch import its compiler, which is slow.
    """

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **(kwargs or {}))


@contextmanager
def in_training(module: nn.Module) -> Iterator[None]:
    """Put the module in training mode for the block.

    Gradient checkpointing repeats a pass later, when a prediction may have changed the mode.
    """
    if module.training:
        yield
        return
    try:
        module.train()
        yield
    finally:
        module.eval()
