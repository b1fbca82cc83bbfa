"""Thinc's Adam rule, computed by torch's fused kernel."""

from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BLOCK = 2048


class AdamSettings(Protocol):
    learn_rate: float
    b1: float
    b2: float
    eps: float
    L2: float
    L2_is_weight_decay: bool
    grad_clip: float


def adam_step(
    weights: Tensor,
    gradient: Tensor,
    norm: float,
    mom1: Tensor,
    mom2: Tensor,
    step: int,
    settings: AdamSettings,
) -> None:
    """Take step number `step`, counted from 1, in place. A sparse gradient must be coalesced."""
    if settings.L2 and not settings.L2_is_weight_decay:
        gradient = gradient.to_dense().add_(weights, alpha=settings.L2)
        norm = float(gradient.view(-1).dot(gradient.view(-1))) ** 0.5
    if settings.grad_clip and norm > settings.grad_clip:
        (gradient.values() if gradient.is_sparse else gradient).mul_(settings.grad_clip / norm)
    if not gradient.is_sparse:
        _fused(weights, gradient, mom1, mom2, step, settings)
        return
    # Whole, the embeddings' gradient would be a table of zeros as large as they are.
    for start in range(0, len(weights), BLOCK):
        rows = slice(start, start + BLOCK)
        block = gradient.narrow_copy(0, start, len(weights[rows])).to_dense()
        _fused(weights[rows], block, mom1[rows], mom2[rows], step, settings)


def _fused(
    weights: Tensor, gradient: Tensor, mom1: Tensor, mom2: Tensor, step: int, settings: AdamSettings
) -> None:
    # Thinc decays after the step and adds eps before the bias correction, and torch does the
    # opposite. Scaling the rate, the decay and eps makes the two rules equal.
    decay = settings.L2 if settings.L2_is_weight_decay else 0.0
    kept = (1 - settings.learn_rate * decay) or 1e-12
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
