"""Which number format the matrix multiplications run in."""

from ..compat.extras import has_torch

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")


def has_bf16(device: str) -> bool:
    """Whether the device has instructions for bf16. Emulation is slower than fp32."""
    import torch

    from ..compat.torch_cpu import cpu_has_bf16

    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and cpu_has_bf16()


def resolve_precision(precision: str, device: str, *, train: bool = True) -> str:
    """The format that a `precision` setting stands for on this device. int8 never trains."""
    if precision != "auto" and not (precision == "int8" and train):
        return precision
    if not has_torch():
        return "fp32"
    return "bf16" if has_bf16(device) else "fp16" if device.startswith("cuda") else "fp32"
