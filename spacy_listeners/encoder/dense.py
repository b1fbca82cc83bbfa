"""A linear layer with its activation."""

from torch import Tensor, nn

from .kernels import NO_ACTIVATION, Activation, activate
from .weight import Weight


class Dense(nn.Linear):
    """It trains its fp32 parameters, and predicts through a kernel that is derived from them."""

    source: Weight
    precision: str

    def __init__(self, like: nn.Linear, activation: Activation = NO_ACTIVATION) -> None:
        super().__init__(like.in_features, like.out_features)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        """`x` is `[1, pieces, inputs]`."""
        if self.training:
            return activate(super().forward(x), self.activation)
        return self.source.kernel(self.precision)(x[0], self.bias, self.activation)[None]
