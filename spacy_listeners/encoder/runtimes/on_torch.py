"""The torch runtime, which runs the packed or the padded network. Only this runtime trains."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from ...compat.torch_private import scale_all
from .. import devices
from ..config import EncoderConfig
from ..devices import resolve_precision
from ..modules.attention import PackedAttention
from ..modules.gpu_attention import AttentionWithGraph, varlen_works
from ..modules.kernels import NUMBER_FORMATS
from ..modules.rows import to_device
from ..options import Options
from ..weights.quantized import stays_fp32
from ..weights.weight import Weight
from .networks import build_network
from .runtime import Ints, Runtime, States, Totals
from .shared_cores import WATCH

LARGEST_VALUES = (2.0**4, 2.0**-1, 2.0**-6)
"""In fp16, the largest incoming gradient is scaled to the first of these that doesn't overflow."""

if hasattr(os, "register_at_fork"):
    # OpenMP's threads don't survive a fork, and a child that waits for them hangs.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    os.register_at_fork(after_in_child=WATCH.reset)


class TorchRuntime(Runtime):
    """A network whose parameters point at the weights' own memory.

    learning: The names of the weights that get a gradient.

    The methods switch off `torch.inference_mode()`, whose tensors could not be used in training.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Weight],
        options: Options,
        device: str,
        learning: Collection[str],
    ) -> None:
        self.device = torch.device(device)
        self._format = NUMBER_FORMATS[resolve_precision(options.precision, device, train=True)]
        in_int8 = options.precision == "int8"
        precision = resolve_precision("auto" if in_int8 else options.precision, device, train=False)
        self.network = build_network(config, options)
        tensors = {name: weight.tensor for name, weight in weights.items()}
        self.network.load_state_dict(tensors, strict=False, assign=True)  # Buffers aren't saved.
        self.network.to(device)
        head_width = config.width // config.n_heads
        for module in self.network.modules() if devices.is_gpu(device) else ():
            if isinstance(module, nn.Embedding):
                module.sparse = False  # Sparse tensors make a GPU wait, and Apple's have none.
            elif isinstance(module, PackedAttention):
                module.has_varlen = varlen_works(self.device, self._format, head_width)
        self._parameters: dict[str, nn.Parameter] = dict(self.network.named_parameters())
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name in learning)
        self._dense = self.network.dense_layers()
        for name, module in self._dense.items():
            module.precision, module.in_int8 = precision, in_int8 and not stays_fp32(config, name)
        self.point_at(weights)

    def point_at(self, weights: Mapping[str, Weight]) -> None:
        """Use these weights from now on, which costs far less than building a network anew."""
        for name, weight in weights.items():
            self._parameters[name].data = weight.tensor
            layer, _, parameter = name.rpartition(".")
            if layer in self._dense:
                self._dense[layer].sources[parameter] = weight

    @torch.inference_mode(False)
    def run(
        self,
        ids: Ints,
        lengths: Sequence[int],
        states: States,
        start: int,
        stops: Sequence[int],
        *,
        train: bool = False,
    ) -> list[States]:
        """With `train`, dropout applies and the states carry a graph for `backward`."""
        if self.device.type == "cpu":
            WATCH.before_pass()
        if self.network.training != train:
            self.network.train(train)
        half = self._format if train and self._format != torch.float32 else None
        with (
            torch.set_grad_enabled(train),
            torch.autocast(self.device.type, half, bool(half)),
            AttentionWithGraph() if train and devices.is_apple(self.device) else nullcontext(),
        ):
            given = None if states is None else torch.as_tensor(states, device=self.device)
            layers = self.network(self._on_device(ids), lengths, given, start)
            heights = range(start + 1, stops[-1] + 1)
            return [each for height, each in zip(heights, layers, strict=False) if height in stops]

    def zeros(self, shape: tuple[int, int, int]) -> Totals:
        return torch.zeros(shape, device=self.device)

    @torch.enable_grad()
    def add_rows(
        self, totals: Totals, rows: Ints, layers: Sequence[States], positions: Ints, divisors: Ints
    ) -> None:
        tensors = [torch.as_tensor(each, device=self.device) for each in layers]
        stacked = torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]
        picked = stacked.float().index_select(1, self._on_device(positions))
        totals.index_add_(1, self._on_device(rows), picked / self._on_device(divisors)[:, None])

    def backward(
        self, outputs: Sequence[tuple[Totals, Tensor]], gradients: dict[str, Tensor]
    ) -> None:
        """Add to the weights' `gradients`, given totals from training and the gradient of each."""
        # Use a scalar loss: `backward(gradient)` imports sympy, which a Ctrl-C can leave broken.
        loss = torch.stack([(totals * d).sum() for totals, d in outputs]).sum()
        if self._format == torch.float16:
            learning = {n: each for n, each in self._parameters.items() if each.requires_grad}
            largest = float(torch.stack([d.abs().max() for _, d in outputs]).max())
            found = scaled_gradients(loss, largest, list(learning.values()))
            for name, new in zip(learning, found, strict=True):
                if new is not None:
                    gradients[name] = new + gradients[name] if name in gradients else new
            return
        for name in gradients.keys() & self._parameters.keys():
            self._parameters[name].grad = gradients.pop(name)  # torch adds to this in place.
        try:
            loss.backward()
        finally:
            for name, parameter in self._parameters.items():
                if parameter.grad is not None:
                    gradients[name], parameter.grad = parameter.grad, None

    def _on_device(self, array: Ints) -> Tensor:
        return to_device(array, self.device)


def scaled_gradients(
    loss: Tensor, largest: float, parameters: Sequence[Tensor]
) -> list[Tensor | None]:
    """Each parameter's gradient in fp16. `largest` is the largest gradient of the output.

    The pass is scaled so that small values don't round to zero, and repeated on a smaller scale
    if large ones overflow. So no batch is lost, and there is no scale to carry between steps.
    If the smallest scale overflows too, the engine warns and skips the step.
    """
    for wanted in LARGEST_VALUES:
        scale = wanted / (largest or 1.0)
        gradients = torch.autograd.grad(
            loss * scale, parameters, retain_graph=True, allow_unused=True
        )
        found: list[Tensor | None] = [
            each.to_dense() if each is not None else None for each in gradients
        ]
        present = [each for each in found if each is not None]
        if torch.stack([each.sum() for each in present]).sum().isfinite():
            break
    scale_all(present, [1 / scale if scale else math.nan] * len(present))
    return found
