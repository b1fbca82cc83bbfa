"""torch's private CPU functions: asking for bf16 instructions, and oneDNN's linear layers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def capabilities() -> Mapping[str, Any]:
    """What torch knows of the CPU. Its oldest supported versions tell nothing."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def cpu_has_bf16() -> bool:
    """On Arm, only a torch with Arm's Compute Library uses the instructions. Apple's has none."""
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
