"""What the torch runtime needs of a network, packed or padded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .dense import Dense


class Network(nn.Module):
    """Built without memory: its parameters have shapes only, until weights are put in."""

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        """Yield `[pieces, width]` at each height above `start`: see `Runtime.run`."""
        raise NotImplementedError

    def dense_layers(self) -> dict[str, Dense]:
        return {name: module for name, module in self.named_modules() if isinstance(module, Dense)}


class SkipInit(TorchFunctionMode):
    """Drawing random values, even on the meta device, makes torch import its compiler."""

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
