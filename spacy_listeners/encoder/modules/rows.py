"""Filler rows, which keep the number of shapes that reach oneDNN small.

oneDNN compiles a kernel for each shape of a multiplication, and keeps the last 1,024 of them at
about 0.6 MiB each. Nearly every batch has a new number of rows, so memory would grow until those
caches were full. Their size can only be set for the whole process. So on a CPU, spare rows fill
each input up to one of 64 sizes. A row's result doesn't depend on the rows beside it.
"""

import numpy
import torch
from torch import Tensor


def filled_size(n_rows: int) -> int:
    """The smallest allowed size that holds `n_rows`.

    Sizes are multiples of 4. There are 8 from one power of two to the next, and 16 above 1,024,
    where most of the work is done and the filler adds 2% to it on average.
    """
    power = 1 << n_rows.bit_length() >> 1
    step = max(4, power // (8 if power < 1024 else 16))
    return n_rows + -n_rows % step


def fill(x: Tensor, n_rows: int) -> Tensor:
    """`[..., rows, width]`, with its last row repeated until there are `n_rows`.

    Rows of zeros would not do: a layer norm whose epsilon is 0 turns them into NaN.
    """
    if not (missing := n_rows - x.shape[-2]):
        return x
    return torch.cat([x, x[..., -1:, :].detach().expand(*x.shape[:-2], missing, -1)], -2)


def to_device(array: numpy.ndarray, device: torch.device) -> Tensor:
    """Copy row numbers or ids to the device, without waiting for CUDA's queued work."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
