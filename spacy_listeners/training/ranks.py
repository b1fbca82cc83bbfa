"""The processes of a training job. Without `torchrun` there is one, and nothing is sent."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from ..errors import ListenersError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            with self._talking():
                distributed.all_gather_object(values, value)
        return values

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """In place."""
        if self.size > 1:
            with self._talking():
                for work in [distributed.all_reduce(t, async_op=True) for t in tensors]:
                    work.wait()

    def from_first(self, tensor: Tensor) -> Tensor:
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


@contextmanager
def join_ranks(*, gpu: bool, timeout: timedelta) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    distributed.init_process_group("nccl" if gpu else "gloo", timeout=timeout)
    yield Ranks(distributed.get_rank(), distributed.get_world_size())
    distributed.destroy_process_group()  # After an error it could wait for a dead rank.
