"""The processes of a training job. Without `torchrun` there is one, and nothing is sent."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from thinc.api import require_gpu
from torch import Tensor, distributed

from ..compat.cores import n_cores, thread_limit, torchrun_chose_the_limit
from ..errors import ListenersError, check_int

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's `rank` among `size` processes. All ranks must call each method together."""

    rank: int = 0
    size: int = 1
    gpu_id: int = -1

    def gather(self, value: T) -> list[T]:
        """Send a small value to all ranks, and return theirs in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            with self._talking():
                distributed.all_gather_object(values, value)
        return values

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its sum over all ranks."""
        if self.size > 1:
            with self._talking():
                for work in [distributed.all_reduce(t, async_op=True) for t in tensors]:
                    work.wait()

    def from_first(self, tensor: Tensor) -> Tensor:
        """A copy of rank 0's tensor. Every rank passes one of the same shape."""
        received = tensor.clone(memory_format=torch.contiguous_format)
        if self.size > 1:
            with self._talking():
                distributed.broadcast(received, 0)
        return received

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise ListenersError(
                f"Rank {self.rank} lost contact with another, which died or took longer than "
                f"--timeout. See that rank's output, and go on with --resume. torch said: {error}"
            ) from error


def threads_per_rank() -> int:
    """This rank's share of the node's cores, but no more than the user's `OMP_NUM_THREADS`."""
    share = max(1, n_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if torchrun_chose_the_limit():
        return share
    return min(share, thread_limit() or torch.get_num_threads())


@contextmanager
def join_ranks(gpu_id: int, timeout: int) -> Iterator[Ranks]:
    """Connect to the other ranks that the environment names, and take a GPU or a share of cores.

    gpu_id: The GPU of each node's first rank, or -1 for CPUs.
    timeout: The minutes that a rank waits for the others.
    """
    check_int("--timeout", timeout, 1, 10**6)
    if gpu_id >= 0:
        gpu_id += int(os.environ.get("LOCAL_RANK", 0))
        require_gpu(gpu_id)
    else:
        torch.set_num_threads(threads_per_rank())
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(gpu_id=gpu_id)
        return
    # Let SIGTERM end the process at once. A Python handler can't run while torch waits for a rank.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    distributed.init_process_group(
        "nccl" if gpu_id >= 0 else "gloo", timeout=timedelta(minutes=timeout)
    )
    yield Ranks(distributed.get_rank(), distributed.get_world_size(), gpu_id)
    distributed.destroy_process_group()  # Not in `finally`: it could wait for a dead rank.
