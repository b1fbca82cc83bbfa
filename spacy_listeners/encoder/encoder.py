"""A network with weights in it."""

import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .config import EncoderConfig
from .dense import Dense
from .network import Network
from .precision import resolve_precision
from .weight import Weight

if hasattr(os, "register_at_fork"):
    # OpenMP's threads don't survive a fork, and a child that waits for them hangs.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Encoder:
    """Runs packed windows through a network, and guards its weights.

    A tensor is written in place only while nothing else can see it. Those that were passed in or
    handed out are cloned first, so neither saving nor loading has to copy anything.
    """

    def __init__(
        self,
        config: EncoderConfig,
        tensors: Mapping[str, Tensor],
        *,
        precision: str,
        dropout: float | None,
        device: torch.device,
    ) -> None:
        self.config = config
        self.device = device
        self.precision = resolve_precision(precision, device, train=False)
        self._trains_in_bf16 = resolve_precision(precision, device, train=True) == "bf16"
        self.network = Network(config, dropout)
        self.network.load_state_dict(
            {name: tensor.to(device) for name, tensor in tensors.items()}, assign=True
        )
        self.parameters: dict[str, nn.Parameter] = dict(self.network.named_parameters())
        self._private: set[str] = set()
        self._dense = {
            f"{name}.weight": module
            for name, module in self.network.named_modules()
            if isinstance(module, Dense)
        }
        for module in self._dense.values():
            module.precision = self.precision
        self.assign(self.tensors())

    def __call__(
        self, ids: Tensor, lengths: Sequence[int], *, all_layers: bool, train: bool
    ) -> Tensor:
        """Encode windows that lie end to end, giving fp32 `[layers, pieces, width]`."""
        if self.network.training != train:
            self.network.train(train)
        with (
            torch.set_grad_enabled(train),
            torch.autocast(
                self.device.type, torch.bfloat16, enabled=train and self._trains_in_bf16
            ),
        ):
            kept: list[Tensor] = []
            for hidden in self.network(ids, lengths):
                kept = [*kept, hidden] if all_layers else [hidden]
            return (torch.stack(kept) if all_layers else kept[0][None]).float()

    def tensors(self) -> dict[str, Tensor]:
        """The weights as they are now. Later training does not change what is returned."""
        self._private.clear()
        return {name: parameter.data for name, parameter in self.parameters.items()}

    def assign(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.parameters[name].data = tensor
            self._private.discard(name)
            if name in self._dense:
                self._dense[name].source = Weight(tensor)

    def writable(self, name: str) -> Tensor:
        """The tensor to write to, before the encoder next runs."""
        tensor = self.parameters[name].data
        if name not in self._private:
            tensor = tensor.clone()
        self.assign({name: tensor})
        self._private.add(name)
        return tensor
