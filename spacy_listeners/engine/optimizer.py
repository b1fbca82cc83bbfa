"""Stepping torch weights with a Thinc optimizer."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from thinc.api import Optimizer, torch2xp, xp2torch
from torch import Tensor

from ..encoder.weights.adam import adam_step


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


def step(
    optimizer: Any,
    key: tuple[int, str],
    weights: Tensor,
    gradient: Tensor,
    norm: float,
    rate: float,
) -> None:
    """Update `weights` in place. All state stays in the optimizer, where Thinc would put it.

    norm: That of the gradient.
    rate: A factor on the optimizer's learning rate.
    """
    if rate != 1 and isinstance(optimizer, Optimizer):
        optimizer = copy.copy(optimizer)  # It shares the state. RAdam would ignore `lr_scale`.
        optimizer.learn_rate *= rate
    if not _is_adam(optimizer):
        # It gets a copy, as it may keep the array and write to it later. Rehearsal does.
        updated, _ = optimizer(key, torch2xp(weights.clone()), torch2xp(gradient.to_dense()))
        weights.copy_(xp2torch(updated, device=weights.device))
        return

    def state(arrays: dict, like: Tensor) -> Tensor:
        if key not in arrays:
            arrays[key] = torch2xp(torch.zeros_like(like))
        return xp2torch(arrays[key], device=weights.device).view_as(weights)

    optimizer.nr_update[key] += 1
    n_steps = optimizer.nr_update[key]
    mom1, mom2 = (state(arrays, weights.view(-1)) for arrays in (optimizer.mom1, optimizer.mom2))
    adam_step(weights, gradient, norm, mom1, mom2, n_steps, optimizer)
    if optimizer.averages is not None:
        decay = min((1 + n_steps) / (10 + n_steps), 0.9999)
        state(optimizer.averages, weights).lerp_(weights, 1 - decay)


def _is_adam(optimizer: Any) -> bool:
    return (
        type(optimizer) is Optimizer
        and not optimizer.use_radam
        and optimizer.b1 > 0
        and optimizer.b2 > 0
    )
