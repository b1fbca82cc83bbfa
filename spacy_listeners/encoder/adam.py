"""Thinc's Adam rule, computed by torch's fused kernel."""

from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamSettings(Protocol):
    learn_rate: float
    b1: float
    b2: float
    eps: float
    L2: float
    L2_is_weight_decay: bool
    grad_clip: float


def adam_step(
    weights: Tensor, gradient: Tensor, mom1: Tensor, mom2: Tensor, step: int, settings: AdamSettings
) -> None:
    """Take step number `step`, counted from 1, in place."""
    if settings.L2 and not settings.L2_is_weight_decay:
        gradient.add_(weights, alpha=settings.L2)
    if settings.grad_clip:
        flat = gradient.view(-1)
        norm = float(flat.dot(flat)) ** 0.5
        if norm > settings.grad_clip:
            gradient.mul_(settings.grad_clip / norm)
    # Thinc decays after the step and adds eps before the bias correction, and torch does the
    # opposite. Scaling the rate, the decay and eps makes the two rules equal.
    decay = settings.L2 if settings.L2_is_weight_decay else 0.0
    kept = 1 - settings.learn_rate * decay
    adamw(
        [weights],
        [gradient],
        [mom1],
        [mom2],
        [],
        [torch.tensor(step - 1.0, device=weights.device)],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=settings.b1,
        beta2=settings.b2,
        lr=settings.learn_rate * kept,
        weight_decay=decay / kept,
        eps=settings.eps / (1 - settings.b2**step) ** 0.5,
    )
