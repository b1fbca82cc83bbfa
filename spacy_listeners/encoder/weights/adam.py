"""Thinc's Adam rule, computed by torch's fused kernel."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ...compat.torch_private import scale_all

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
    weights: list[Tensor],
    gradients: list[Tensor],
    norms: list[float],
    mom1: list[Tensor],
    mom2: list[Tensor],
    step: int,
    settings: AdamSettings,
) -> None:
    """Take step number `step`, counted from 1, in place. A sparse gradient must be coalesced."""
    if settings.L2 and not settings.L2_is_weight_decay:
        pairs = zip(gradients, weights, strict=True)
        gradients = [gradient.to_dense().add_(each, alpha=settings.L2) for gradient, each in pairs]
        squares = torch.stack([each.view(-1).dot(each.view(-1)) for each in gradients]).tolist()
        norms = [each**0.5 for each in squares]
    clipped = [i for i, norm in enumerate(norms) if 0 < settings.grad_clip < norm]
    values = [each.values() if each.is_sparse else each for each in gradients]
    scale_all([values[i] for i in clipped], [settings.grad_clip / norms[i] for i in clipped])
    dense = []
    for table, gradient, first, second in zip(weights, gradients, mom1, mom2, strict=True):
        if not gradient.is_sparse:
            dense.append((table, gradient, first, second))
            continue
        # Make the embeddings' gradient dense a block at a time, since it is as large as they are.
        for start in range(0, len(table), BLOCK):
            rows = slice(start, start + BLOCK)
            block = gradient.narrow_copy(0, start, len(table[rows])).to_dense()
            _fused([(table[rows], block, first[rows], second[rows])], step, settings)
    if dense:
        _fused(dense, step, settings)


def _fused(parts: Sequence[tuple[Tensor, ...]], step: int, settings: AdamSettings) -> None:
    """Each part is some weights, their gradient and their two moments."""
    weights, gradients, mom1, mom2 = map(list, zip(*parts, strict=True))
    # Thinc decays after the step and adds eps before the bias correction, and torch does the
    # opposite. Scaling the rate, the decay and eps makes the two rules equal.
    decay = settings.L2 if settings.L2_is_weight_decay else 0.0
    kept = (1 - settings.learn_rate * decay) or 1e-12
    adamw(
        weights,
        gradients,
        mom1,
        mom2,
        [],
        list(torch.full((len(parts),), step - 1.0, device=weights[0].device)),
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=settings.b1,
        beta2=settings.b2,
        lr=settings.learn_rate * kept,
        weight_decay=decay / kept,
        eps=settings.eps / (1 - settings.b2**step) ** 0.5,
    )
