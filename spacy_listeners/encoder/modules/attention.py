"""Attention over windows that lie end to end in one sequence, with no padding."""

from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ...compat.forks import cached_property
from .. import devices
from ..config import EncoderConfig
from .dense import Projection
from .dropout import DroppedAttention
from .gpu_attention import Padding, attend_padded, attend_varlen
from .rows import filled_size, to_device

LOCAL_BLOCK = 128


class Packing:
    """The layout of windows of these `lengths` that lie end to end."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self._device = lengths, device
        self.longest = max(lengths)
        self.n_pieces = sum(lengths)
        self.on_gpu = devices.is_gpu(device)
        self.n_rows = self.n_pieces if self.on_gpu else filled_size(self.n_pieces)
        """The number of pieces, plus that of the filler rows after them: see `rows.py`."""
        self.runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        """(count, length) for each run of windows of one length."""
        self.bias: Tensor | None = None
        """`[heads, longest, longest]`, added to the scores of every layer."""

    @cached_property
    def positions(self) -> Tensor:
        """`[rows]`: each row's place in its window."""
        lengths = [*self.lengths, self.n_rows - self.n_pieces]
        positions = numpy.concatenate([numpy.arange(n, dtype=numpy.int64) for n in lengths])
        return to_device(positions, self._device)

    @cached_property
    def bounds(self) -> Tensor:
        """`[windows + 1]`: the row at which each window starts, and the end of the last."""
        return to_device(numpy.array([0, *accumulate(self.lengths)], numpy.int32), self._device)

    @cached_property
    def padding(self) -> Padding:
        return Padding(self.lengths, self._device)


class PackedAttention(nn.Module):
    """Attends within each window, on a CPU in one call for each run of equal lengths.

    rotary_base: The base of the rotary position embeddings, if the model has them.
    reach: The greatest distance at which one piece sees another, if attention is local.
    """

    has_varlen = False
    """Whether flash attention works on this GPU in this precision. `TorchRuntime` sets this."""

    def __init__(
        self, config: EncoderConfig, rotary_base: float | None = None, reach: int | None = None
    ) -> None:
        super().__init__()
        self.n_heads, self.dropout = config.n_heads, config.attention_dropout
        self.rotary_base, self.reach = rotary_base, reach
        has_bias = config.family != "modernbert"
        self.input = Projection(config.width, 3 * config.width, has_bias)
        self.output = Projection(config.width, config.width, has_bias)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        """`x` and the result are `[rows, width]`."""
        inputs = list(self.input(x).view(len(x), 3, self.n_heads, -1).unbind(1))
        dropout = self.dropout if self.training else 0.0
        plain = not dropout and packing.bias is None and self.reach is None
        if self.rotary_base is not None:
            inputs[:2] = _rotate(inputs[:2], packing.positions, self.rotary_base)
        if plain and len(packing.lengths) == 1 and self.rotary_base is None:
            # For one sentence, splitting into runs would take longer than the attention.
            query, key, value = (each.transpose(0, 1)[None] for each in inputs)
            pieces = 2, 0, packing.n_pieces
            output = _attend(query, key.narrow(*pieces), value.narrow(*pieces))[0].transpose(0, 1)
        elif not packing.on_gpu:
            output = self._attend_by_run(inputs, packing, dropout)
        elif plain and self.has_varlen:
            output = attend_varlen(inputs, packing.bounds, packing.longest)
        else:
            output = attend_padded(inputs, packing.padding, dropout, packing.bias, self.reach)
        return self.output(output.flatten(1))

    def _attend_by_run(self, inputs: list[Tensor], packing: Packing, dropout: float) -> Tensor:
        """Inputs and output are `[rows, heads, head width]`."""
        n_filler = packing.n_rows - packing.n_pieces
        sizes = [*(count * length for count, length in packing.runs), n_filler]
        outputs = []
        for run, *parts in zip(packing.runs, *(x.split(sizes) for x in inputs), strict=False):
            query, key, value = (x.unflatten(0, run).transpose(1, 2) for x in parts)
            length = run[1]
            if self.reach is not None and length > self.reach + 1:
                output = _attend_locally(query, key, value, self.reach, dropout)
            elif packing.bias is not None:
                bias = packing.bias[None, :, :length, :length].to(query.dtype)
                output = _attend(query, key, value, bias, dropout)
            elif dropout:
                output = DroppedAttention.apply(query, key, value, dropout)
            else:
                output = _attend(query, key, value)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        if n_filler:
            outputs.append(outputs[0].new_zeros(n_filler, *outputs[0].shape[1:]))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """torch's attention. On a CPU, training computes in fp32, which is much faster than bf16."""
    if not (query.is_cpu and query.requires_grad):
        return scaled_dot_product_attention(query, key, value, mask, dropout)
    if mask is not None and mask.is_floating_point():
        mask = mask.float()
    with torch.autocast("cpu", enabled=False):
        inputs = query.float(), key.float(), value.float()
        return scaled_dot_product_attention(*inputs, mask, dropout).to(value.dtype)


def _rotate(inputs: list[Tensor], positions: Tensor, base: float) -> list[Tensor]:
    """Apply rotary position embeddings to queries and keys, `[rows, heads, head width]`."""
    width = inputs[0].shape[-1]
    speeds = 1.0 / base ** (torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None, None] * speeds
    cos, sin = angles.cos(), angles.sin()
    return [
        torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(a.dtype)
        for a, b in (x.chunk(2, -1) for x in inputs)
    ]


def _attend_locally(
    query: Tensor, key: Tensor, value: Tensor, reach: int, dropout: float
) -> Tensor:
    """Attend within `reach`, for `[windows, heads, pieces, head width]`.

    The queries are taken a block at a time, so that time and memory are linear in the length.
    """
    positions = torch.arange(query.shape[2], device=query.device)
    outputs = []
    for start in range(0, len(positions), LOCAL_BLOCK):
        block = slice(start, start + LOCAL_BLOCK)
        near = slice(max(0, start - reach), block.stop + reach)
        mask = (positions[block, None] - positions[near]).abs() <= reach
        inputs = query[:, :, block], key[:, :, near], value[:, :, near]
        outputs.append(_attend(*inputs, mask, dropout))
    return torch.cat(outputs, 2)
