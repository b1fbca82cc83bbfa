"""Stepping torch weights with a Thinc optimizer."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from thinc.api import Optimizer, get_array_module, torch2xp, xp2torch
from torch import Tensor

from ..compat.torch_private import lerp_all
from ..encoder.weights.adam import adam_step


class Update(NamedTuple):
    """One weight's part in a step."""

    key: tuple[int, str]
    """The key of this weight's state in the optimizer."""
    weights: Tensor
    gradient: Tensor
    norm: float
    """The gradient's L2 norm."""
    rate: float
    """A factor on the optimizer's learning rate."""


def squared_norms(gradients: dict[str, Tensor], names: Sequence[str]) -> list[float]:
    """The sum of squares of each named gradient, for the finite check and for clipping alike."""
    sums = []
    for name in names:
        if gradients[name].is_sparse:
            gradients[name] = gradients[name].coalesce()
        flat = (
            gradients[name].values() if gradients[name].is_sparse else gradients[name]
        ).flatten()
        sums.append(flat.dot(flat))
    return torch.stack(sums).tolist()


def step(optimizer: Any, updates: Sequence[Update]) -> None:
    """Change the weights in place. All state stays in the optimizer, where Thinc would put it."""
    if not _is_adam(optimizer):
        for each in updates:
            # Pass a copy: `nlp.rehearse`'s optimizer keeps the array, and writes to it later.
            arrays = torch2xp(each.weights.clone()), torch2xp(each.gradient.to_dense())
            updated, _ = _with_rate(optimizer, each.rate)(each.key, *arrays)
            each.weights.copy_(xp2torch(updated, device=each.weights.device))
        return
    groups = defaultdict(list)
    for each in updates:
        optimizer.nr_update[each.key] += 1
        groups[each.rate, optimizer.nr_update[each.key]].append(each)
    for (rate, n_steps), group in groups.items():
        weights = [each.weights for each in group]
        with (
            _state(optimizer.mom1, group, flat=True) as mom1,
            _state(optimizer.mom2, group, flat=True) as mom2,
        ):
            gradients, norms = [each.gradient for each in group], [each.norm for each in group]
            adam_step(weights, gradients, norms, mom1, mom2, n_steps, _with_rate(optimizer, rate))
        if optimizer.averages is not None:
            with _state(optimizer.averages, group, flat=False) as averages:
                lerp_all(averages, weights, 1 - min((1 + n_steps) / (10 + n_steps), 0.9999))


def _with_rate(optimizer: Any, factor: float) -> Any:
    if factor != 1 and isinstance(optimizer, Optimizer):
        optimizer = copy.copy(optimizer)  # The copy shares all state. RAdam ignores `lr_scale`.
        optimizer.learn_rate *= factor
    return optimizer


@contextmanager
def _state(arrays: dict, group: Sequence[Update], *, flat: bool) -> Iterator[list[Tensor]]:
    """The optimizer's array for each weight, as a tensor like that weight, to change in place.

    On Apple's GPUs the tensors are copies, which are stored afterwards. Elsewhere the array must
    not be replaced: each new one would refer to the last, and memory would grow with every step.
    """
    tensors = [
        xp2torch(arrays[each.key], device=each.weights.device).view_as(each.weights)
        if each.key in arrays
        else torch.zeros_like(each.weights)
        for each in group
    ]
    yield tensors
    for each, tensor in zip(group, tensors, strict=True):
        array = torch2xp(tensor.view(-1) if flat else tensor)
        old = arrays.get(each.key)
        if old is None or not get_array_module(array).may_share_memory(array, old):
            arrays[each.key] = array


def _is_adam(optimizer: Any) -> bool:
    return (
        type(optimizer) is Optimizer
        and not optimizer.use_radam
        and optimizer.b1 > 0
        and optimizer.b2 > 0
    )
