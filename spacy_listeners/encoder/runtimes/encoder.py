"""A network with weights in it."""

import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..config import EncoderConfig
from ..options import Options
from ..precision import resolve_precision
from ..weights.lora import with_rank
from ..weights.weight import Weight
from .backends import build_network

if hasattr(os, "register_at_fork"):
    # OpenMP's threads don't survive a fork, and a child that waits for them hangs.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Encoder:
    """Runs packed windows through a network, and copies its weights on write.

    A tensor is written in place only while nothing else can see it. Those that were passed in or
    handed out are cloned first, so copying, saving and loading an encoder copy nothing.
    """

    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Weight],
        options: Options,
        device: torch.device,
    ) -> None:
        self.config = config
        self.device = device
        self.precision = resolve_precision(options.precision, device, train=False)
        self._trains_in_bf16 = resolve_precision(options.precision, device, train=True) == "bf16"
        self.network = build_network(config, options)
        dense = self.network.dense_layers()
        weights = {name: weight.to(device) for name, weight in weights.items()}
        weights = with_rank(weights, options.lora_rank, dense)
        tensors = {name: weight.tensor for name, weight in weights.items()}
        self.network.load_state_dict(tensors, strict=False, assign=True)  # Buffers aren't saved.
        self.network.to(device)
        self.parameters: dict[str, nn.Parameter] = dict(self.network.named_parameters())
        self.rates = options.rates(config, list(self.parameters))
        for name, parameter in self.parameters.items():
            parameter.requires_grad_(name in self.rates)
        self._dense = {f"{name}.weight": module for name, module in dense.items()}
        for module in self._dense.values():
            module.precision = self.precision
        self._weights: dict[str, Weight] = {}
        self._private: set[str] = set()
        self.assign({name: weights[name] for name in self.parameters})

    def __call__(
        self, ids: Tensor, lengths: Sequence[int], *, all_layers: bool, train: bool
    ) -> Tensor:
        """Encode windows that lie end to end, giving fp32 `[layers, pieces, width]`."""
        if self.network.training != train:
            self.network.train(train)
        with (
            torch.set_grad_enabled(train),
            torch.autocast(self.device.type, torch.bfloat16, train and self._trains_in_bf16),
        ):
            kept: list[Tensor] = []
            for hidden in self.network(ids, lengths):
                kept = [*kept, hidden] if all_layers else [hidden]
            return (torch.stack(kept) if all_layers else kept[0][None]).float()

    @property
    def identity(self) -> tuple:
        """Equal for encoders that predict the same. It changes with every write."""
        return self.config, self.precision, *self._weights.values()

    def share(self) -> dict[str, Weight]:
        """The weights as they are now. Later training does not change what is returned."""
        self._private.clear()
        return dict(self._weights)

    def assign(self, weights: Mapping[str, Weight]) -> None:
        for name, weight in weights.items():
            self._private.discard(name)
            self._weights[name] = weight
            self.parameters[name].data = weight.tensor
            if name in self._dense:
                self._dense[name].source = weight

    def writable(self, name: str) -> Tensor:
        """The tensor to write to, before the encoder next runs."""
        tensor = self._weights[name].tensor
        if name not in self._private:
            tensor = tensor.clone()
        self.assign({name: Weight(tensor)})
        self._private.add(name)
        return tensor
