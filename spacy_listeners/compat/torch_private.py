"""torch's private functions: the CPU's abilities, oneDNN, and operations on lists of tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def capabilities() -> Mapping[str, Any]:
    """What torch knows of the CPU. This is empty in the oldest versions that we support."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def cpu_has_bf16() -> bool:
    """Whether torch computes bf16 natively. On Arm it needs the Compute Library; Macs lack it."""
    on_arm = capabilities().get("bf16", False) and torch.backends.mkldnn.is_acl_available()
    return on_arm or torch.cpu._is_avx512_bf16_supported()


def onednn_pack(weight: Tensor) -> Tensor:
    """Lay `[outputs, inputs]` out as `onednn_linear` reads it fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 256)


def onednn_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: tuple[str, str]
) -> Tensor:
    """`activation(x @ weight.T + bias)`. The activation is oneDNN's name for it and its variant."""
    name, variant = activation
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, name, [], variant)


def scale_all(tensors: list[Tensor], factors: list[float]) -> None:
    """Multiply each tensor by its factor in place, which a GPU does in one operation."""
    if tensors:
        torch._foreach_mul_(tensors, factors)


def lerp_all(tensors: list[Tensor], ends: list[Tensor], share: float) -> None:
    """Move each tensor this share of the way to its end, in place."""
    torch._foreach_lerp_(tensors, ends, share)
