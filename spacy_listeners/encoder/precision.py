"""Which number format the matrix multiplications run in."""

import torch

from ..errors import ListenersError

PRECISIONS = ("auto", "fp32", "bf16", "int8")


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bf16. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def resolve_precision(precision: str, device: torch.device, *, train: bool) -> str:
    if precision == "int8" and device.type != "cpu":
        raise ListenersError('precision = "int8" runs only on a CPU. Write "auto" for a GPU.')
    if precision == "auto" or (precision == "int8" and train):
        return "bf16" if has_bf16(device) else "fp32"
    return precision
