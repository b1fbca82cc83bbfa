"""A linear layer with its activation and, optionally, a low-rank adapter."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .kernels import NO_ACTIVATION, Activation, activate
from .weight import Weight


class Dense(nn.Linear):
    """It trains its fp32 parameters, and predicts through a kernel that is derived from them."""

    source: Weight
    precision: str

    def __init__(
        self, like: nn.Linear, rank: int | None, activation: Activation = NO_ACTIVATION
    ) -> None:
        super().__init__(like.in_features, like.out_features)
        self.activation = activation
        self.rank = rank
        if rank is not None:
            self.lora_down = nn.Parameter(torch.empty(rank, self.in_features))
            self.lora_up = nn.Parameter(torch.empty(self.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        """`x` is `[1, pieces, inputs]`."""
        if self.rank is None:
            return self._base(x, self.activation)
        y = self._base(x, NO_ACTIVATION)
        y += linear(linear(x.float(), self.lora_down), self.lora_up)
        return activate(y, self.activation)

    def _base(self, x: Tensor, activation: Activation) -> Tensor:
        if self.training:
            return activate(super().forward(x), activation)
        return self.source.kernel(self.precision)(x[0], self.bias, activation)[None]
