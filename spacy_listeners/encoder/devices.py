"""What differs between a CPU and a GPU. Devices are named as torch names them, such as "cuda:0".

A GPU takes about as long to start an operation as to run a small one, and stalls whenever Python
waits for a result. So it gets fewer and larger operations than a CPU.
"""

PACKS_AT_ONCE = 8
"""How many times `piece_budget` a pack holds on a GPU."""


def is_gpu(device: object) -> bool:
    return str(device) != "cpu"


def is_apple(device: object) -> bool:
    return str(device).startswith("mps")


def pack_size(piece_budget: int, device: str) -> int:
    return piece_budget * PACKS_AT_ONCE if is_gpu(device) else piece_budget
