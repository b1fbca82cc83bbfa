"""torch's private operations on lists of tensors, which a GPU runs as one. They work in place."""

import torch
from torch import Tensor


def scale_all(tensors: list[Tensor], factors: list[float]) -> None:
    if tensors:
        torch._foreach_mul_(tensors, factors)


def lerp_all(tensors: list[Tensor], ends: list[Tensor], share: float) -> None:
    torch._foreach_lerp_(tensors, ends, share)
