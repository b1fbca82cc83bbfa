"""A linear layer with its activation and, optionally, a low-rank adapter."""

from torch import Tensor, nn
from torch.nn import functional

from ..weights.lora import is_idle
from ..weights.weight import Weight
from .kernels import NO_ACTIVATION, NUMBER_FORMATS, Activation, activate, make_kernel
from .linear import adapted_linear, linear
from .rows import fill, filled_size


class Dense(nn.Linear):
    """Maps `[..., inputs]` to `[..., outputs]`.

    Training uses the fp32 parameters. Prediction uses a kernel in `precision`, which is prepared
    once for each `Weight`, and so shared by all encoders that hold that `Weight`.
    """

    precision: str
    plain_fp32 = False
    """Use the BLAS for fp32. oneDNN is faster, but its sums gather more rounding error."""

    def __init__(
        self, n_inputs: int, n_outputs: int, bias: bool, activation: Activation = NO_ACTIVATION
    ) -> None:
        super().__init__(n_inputs, n_outputs, bias)
        self.activation = activation
        self.sources: dict[str, Weight] = {}
        """The `Weight` behind each parameter, by the parameter's name. The runtime fills it."""

    def add_adapter(self, rank: int) -> None:
        """From now on, compute with `weight + lora_up @ lora_down`."""
        self.lora_down = nn.Parameter(self.weight.new_empty(rank, self.in_features))
        self.lora_up = nn.Parameter(self.weight.new_empty(self.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        compute = self._train if self.training else self._predict
        n_rows = x.numel() // self.in_features
        if not x.is_cpu or n_rows == filled_size(n_rows):  # A packed network has filled them.
            return compute(x)
        y = compute(fill(x.reshape(n_rows, -1), filled_size(n_rows)))
        return y[:n_rows].view(*x.shape[:-1], self.out_features)

    def _adapter_matters(self) -> bool:
        """An adapter whose `lora_up` is all zero is skipped, unless it is learning right now."""
        up = self.sources.get("lora_up")
        if up is None:
            return False
        if self.training and self.lora_up.requires_grad:
            return True
        return not is_idle(up)

    def _train(self, x: Tensor) -> Tensor:
        if self._adapter_matters():
            adapter = self.lora_down, self.lora_up
            y = adapted_linear(x, self.weight, self.bias, *adapter, plain=self.plain_fp32)
        else:
            y = linear(x, self.weight, self.bias, plain=self.plain_fp32)
        return activate(y, self.activation)

    def _predict(self, x: Tensor) -> Tensor:
        if not self._adapter_matters():
            return self._base(x, self.activation)
        # The adapter is not merged into the weight: each copy would then need a kernel of its own.
        x = x.to(NUMBER_FORMATS[self.precision])
        y = self._base(x, NO_ACTIVATION)
        narrow = functional.linear(x.reshape(-1, self.in_features), self.lora_down.to(x.dtype))
        y.view(-1, self.out_features).addmm_(narrow, self.lora_up.to(x.dtype).T)
        return activate(y, self.activation)

    def _base(self, x: Tensor, activation: Activation) -> Tensor:
        """Predict without the adapter."""
        source, precision = self.sources["weight"], self.precision
        if self.plain_fp32 and precision == "fp32":
            return activate(functional.linear(x, self.weight, self.bias), activation)
        kernel = source.prepared(precision, lambda: make_kernel(source.tensor, precision))
        return kernel(x, self._bias(), activation)

    def _bias(self) -> Tensor:
        """The bias in the kernel's number format, or zeros if the layer has none."""
        dtype = NUMBER_FORMATS[self.precision]
        if (bias := self.sources.get("bias")) is not None:
            return bias.prepared(dtype, lambda: bias.tensor.to(dtype))
        zeros = "zero bias", dtype
        return self.sources["weight"].prepared(
            zeros, lambda: self.weight.new_zeros(self.out_features, dtype=dtype)
        )
