"""What differs between a CPU and a GPU: the size of a pack, and the number format.

Devices are named as torch names them, such as "cuda:0". A GPU takes about as long to start an
operation as to run a small one, and stalls whenever Python waits for a result. So a GPU gets fewer
and larger operations than a CPU.
"""

from ..compat.extras import has_torch

PACKS_AT_ONCE = 8
"""How many times `piece_budget` a pack holds on a GPU."""


def is_gpu(device: object) -> bool:
    return str(device) != "cpu"


def is_apple(device: object) -> bool:
    return str(device).startswith("mps")


def pack_size(piece_budget: int, device: str) -> int:
    return piece_budget * PACKS_AT_ONCE if is_gpu(device) else piece_budget


PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")


def has_bf16(device: str) -> bool:
    """Whether the device has instructions for bf16. Emulation is slower than fp32."""
    import torch

    from ..compat.torch_private import cpu_has_bf16

    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # A CPU that is held to AVX2, as with ATEN_CPU_CAPABILITY, still reports the instructions.
    return device == "cpu" and cpu_has_bf16() and torch.backends.cpu.get_cpu_capability() != "AVX2"


def resolve_precision(precision: str, device: str, *, train: bool) -> str:
    """The format that a `precision` setting stands for on this device. int8 never trains.

    Under "auto" a CPU predicts in fp32, so that installing torch changes no prediction.
    """
    if precision != "auto" and not (precision == "int8" and train):
        return precision
    if not has_torch() or (device == "cpu" and not train):
        return "fp32"
    return "bf16" if has_bf16(device) else "fp16" if device.startswith("cuda") else "fp32"
