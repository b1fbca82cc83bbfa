"""Attention over packed windows in a few large calls, as a GPU needs.

Inputs and outputs are `[rows, heads, head width]`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from .kernels import agrees
from .rows import to_device

LENGTH_RATIO = 4
"""About how much longer than another a window may be, for both to be padded to one length."""


class Padding:
    """How to pad the windows of these `lengths`, longest first, in groups of similar length."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.groups: list[tuple[Tensor, Tensor]] = []
        """For each group, `[windows, longest]`: each place's row, and whether it holds a piece."""
        real, start = [], 0
        for _, group in groupby(lengths, lambda n: int(math.log(max(lengths) / n, LENGTH_RATIO))):
            sizes = numpy.array(list(group))[:, None]
            places = numpy.arange(sizes.max())
            rows = start + sizes.cumsum(0) - sizes + numpy.minimum(places, sizes - 1)
            real.append((places < sizes).ravel())
            self.groups.append((to_device(rows, device), to_device(places < sizes, device)))
            start += sizes.sum()
        self.real = to_device(numpy.concatenate(real).nonzero()[0], device)
        """The indices of the places that hold a real piece, with all groups laid end to end."""


def attend_padded(
    inputs: Sequence[Tensor],
    padding: Padding,
    dropout: float,
    bias: Tensor | None,
    reach: int | None,
) -> Tensor:
    """Attention in one call for each group of `padding`, on any device and in any format.

    bias: `[heads, longest, longest]`, added to the scores.
    reach: The greatest distance at which one piece sees another.
    """
    outputs = []
    for rows, is_real in padding.groups:
        query, key, value = (
            x.index_select(0, rows.flatten()).unflatten(0, rows.shape).transpose(1, 2)
            for x in inputs
        )
        length = rows.shape[1]
        mask = is_real[:, None, None]
        if reach is not None:
            places = torch.arange(length, device=rows.device)
            distances = (places[:, None] - places).abs()
            mask = mask & (distances <= reach) | (distances == 0)  # No row may be all masked.
        if bias is not None:
            mask = bias[None, :, :length, :length].to(query.dtype).where(mask, -math.inf)
        output = scaled_dot_product_attention(query, key, value, mask, dropout)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, padding.real)


def attend_varlen(inputs: Sequence[Tensor], bounds: Tensor, longest: int) -> Tensor:
    """One call of flash attention, without padding. `bounds` are as in `Packing`."""
    from torch.nn.attention.varlen import varlen_attn  # This import is slow.

    query, key, value = inputs
    return varlen_attn(query, key, value, bounds, bounds, longest, longest)  # type: ignore[return-value]


@cache
def varlen_works(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    """Whether flash attention gives the right output and gradient on this device.

    Older cards and some builds of torch lack it, and it takes only some formats and widths. This
    check runs autograd, so don't call it during a forward or backward pass.
    """
    x = torch.arange(5 * 2 * head_width, device=device).sin().view(5, 2, -1).to(dtype)

    @torch.enable_grad()
    def both_ways(attend: Callable[[list[Tensor]], Tensor]) -> Tensor:
        given = x.clone().requires_grad_()
        output = attend([given] * 3)
        return torch.cat([output, *torch.autograd.grad(output.sum(), given)]).detach()

    bounds = torch.tensor([0, 3, 5], dtype=torch.int32, device=device)
    expected = both_ways(lambda qkv: attend_padded(qkv, Padding([3, 2], device), 0.0, None, None))
    return agrees(
        lambda: both_ways(lambda qkv: attend_varlen(qkv, bounds, 3)), expected.float(), 0.05
    )


class AttentionWithGraph(TorchFunctionMode):
    """A context in which attention builds an autograd graph even in frozen layers.

    Without a graph, torch takes a kernel on Apple's GPUs that refuses dropout.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is scaled_dot_product_attention and not any(x.requires_grad for x in args[:3]):
            return func(args[0].detach().requires_grad_(), *args[1:], **kwargs or {}).detach()
        return func(*args, **kwargs or {})
