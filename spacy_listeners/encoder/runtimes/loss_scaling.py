"""The backward pass in fp16, whose range is too narrow for gradients as they come."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...compat.torch_lists import scale_all

LARGEST_VALUES = (2.0**4, 2.0**-1, 2.0**-6)
"""The sizes to which the largest incoming gradient is scaled, in the order of trying."""


def scaled_gradients(
    loss: Tensor, largest: float, parameters: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of `loss` for each parameter. `largest` is the largest for the encoder's output.

    The pass is scaled so that small values don't round to zero, and repeated on a smaller scale
    if large ones overflow. So no batch is lost, and there is no scale to carry between steps.
    What overflows even then is left for the engine, which reports and skips it.
    """
    for wanted in LARGEST_VALUES:
        scale = wanted / (largest or 1.0)
        gradients = torch.autograd.grad(
            loss * scale, parameters, retain_graph=True, allow_unused=True
        )
        found: list[Tensor | None] = [
            each.to_dense() if each is not None else None for each in gradients
        ]
        present = [each for each in found if each is not None]
        if torch.stack([each.sum() for each in present]).sum().isfinite():
            break
    scale_all(present, [1 / scale if scale else math.nan] * len(present))
    return found
