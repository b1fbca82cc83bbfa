"""A linear layer with its activation and, optionally, a low-rank adapter."""

from torch import Tensor, nn

from ..weights.weight import Weight
from .kernels import NO_ACTIVATION, Activation, activate, make_kernel
from .linear import linear


class Dense(nn.Linear):
    """It trains its fp32 parameters, and predicts through a kernel that is derived from them."""

    source: Weight
    precision: str
    plain_fp32 = False
    """Use the BLAS for fp32. oneDNN is faster, but its sums gather more rounding error."""

    def __init__(
        self, n_inputs: int, n_outputs: int, bias: bool, activation: Activation = NO_ACTIVATION
    ) -> None:
        super().__init__(n_inputs, n_outputs, bias)
        self.activation = activation
        self.has_adapter = False

    def add_adapter(self, rank: int) -> None:
        self.has_adapter = True
        self.lora_down = nn.Parameter(self.weight.new_empty(rank, self.in_features))
        self.lora_up = nn.Parameter(self.weight.new_empty(self.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        if not self.has_adapter:
            return self._base(x, self.activation)
        y = self._base(x, NO_ACTIVATION)
        y += x.float() @ self.lora_down.T @ self.lora_up.T
        return activate(y, self.activation)

    def _base(self, x: Tensor, activation: Activation) -> Tensor:
        if self.plain_fp32 and (self.training or self.precision == "fp32"):
            return activate(super().forward(x), activation)
        if self.training:
            return activate(linear(x, self.weight, self.bias), activation)
        bias = self.weight.new_zeros(self.out_features) if self.bias is None else self.bias
        source, precision = self.source, self.precision
        kernel = source.prepared(precision, lambda: make_kernel(source.tensor, precision))
        y = kernel(x.reshape(-1, self.in_features), bias, activation)
        return y.view(*x.shape[:-1], self.out_features)
