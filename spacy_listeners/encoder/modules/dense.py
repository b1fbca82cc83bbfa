"""A linear layer with its activation and, optionally, a low-rank adapter."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...compat.torch_private import capabilities, onednn_linear
from ..weights.lora import is_idle
from ..weights.quantized import rounded
from ..weights.weight import Weight
from .kernels import (
    NO_ACTIVATION,
    NUMBER_FORMATS,
    WIDE_VECTORS,
    Activation,
    activate,
    make_kernel,
    onednn_works,
)
from .rows import fill, filled_size

ONEDNN_IS_FASTER = WIDE_VECTORS and "AMD" in capabilities().get("cpu_name", "")
"""On weights that aren't prepacked, oneDNN has up to twice the speed of torch's BLAS on AMD's CPUs
with AVX-512, and down to half of it on Intel's."""


class Projection(nn.Linear):
    """Maps `[..., inputs]` to `[..., outputs]`.

    Training uses the fp32 parameters. Prediction uses a kernel in `precision`, which is prepared
    once for each `Weight`, and so shared by all encoders that hold that `Weight`.
    """

    precision: str
    in_int8: bool
    """Predict with the weight's int8 values. torch multiplies them in `precision` all the same."""
    plain_fp32 = False
    """Multiply fp32 with the BLAS. oneDNN is faster, but has more rounding error."""

    def __init__(
        self, n_inputs: int, n_outputs: int, bias: bool, activation: Activation = NO_ACTIVATION
    ) -> None:
        super().__init__(n_inputs, n_outputs, bias)
        self.activation = activation
        self.sources: dict[str, Weight] = {}
        """The `Weight` behind each parameter, by its name. `TorchRuntime` sets these."""

    def add_adapter(self, rank: int) -> None:
        """From now on, compute with `weight + lora_up @ lora_down`."""
        self.lora_down = nn.Parameter(self.weight.new_empty(rank, self.in_features))
        self.lora_up = nn.Parameter(self.weight.new_empty(self.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        compute = self._train if self.training else self._predict
        n_rows = x.numel() // self.in_features
        if not x.is_cpu or n_rows == filled_size(n_rows):
            return compute(x)
        y = compute(fill(x.reshape(n_rows, -1), filled_size(n_rows)))
        return y[:n_rows].view(*x.shape[:-1], self.out_features)

    def _adapter_matters(self) -> bool:
        """Whether to compute the adapter: it is learning, or its `lora_up` is not all zero."""
        up = self.sources.get("lora_up")
        if up is None:
            return False
        if self.training and self.lora_up.requires_grad:
            return True
        return not is_idle(up)

    def _train(self, x: Tensor) -> Tensor:
        adapter = (self.lora_down, self.lora_up) if self._adapter_matters() else ()
        y = linear(x, self.weight, self.bias, *adapter, plain=self.plain_fp32)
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
        if self.in_int8:
            source = source.prepared("rounded", lambda: rounded(source))
        if self.plain_fp32 and precision == "fp32":
            return activate(functional.linear(x, source.tensor, self.bias), activation)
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


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, *adapter: Tensor, plain: bool = False
) -> Tensor:
    """For training: `x @ (weight + up @ down).T + bias`, where `x` is `[..., inputs]`.

    adapter: `down` and `up`, or nothing. Beside an adapter, `weight` and `bias` must not learn.
    plain: Multiply fp32 with the BLAS, and never with oneDNN.
    """
    in_half = torch.is_autocast_enabled(x.device.type)
    onednn = x.is_cpu and not (in_half or plain) and ONEDNN_IS_FASTER and onednn_works(x.dtype)
    if not onednn and not adapter:
        return functional.linear(x, weight, bias)
    if in_half:
        x = x.to(torch.get_autocast_dtype(x.device.type))
    y = _Product.apply(onednn, x.reshape(-1, x.shape[-1]), weight, bias, *adapter)
    return y.view(*x.shape[:-1], len(weight))


class _Product(torch.autograd.Function):
    """`linear` on `[rows, inputs]`. Each direction merges the adapter into a temporary weight.

    Merging costs as much as `rank` more rows. A separate branch for the adapter would need a second
    array as large as the output, and would leave small arrays between the large freed ones, so
    that the heap could not reuse them. Here only `x` is kept, as for a layer without adapter.
    """

    @staticmethod
    def forward(
        ctx: Any, onednn: bool, x: Tensor, weight: Tensor, bias: Tensor | None, *adapter: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x if any(ctx.needs_input_grad[2:]) else None, weight, *adapter)
        ctx.onednn = onednn
        with torch.autocast(x.device.type, enabled=False):
            return _multiply(x, _merged(weight, *adapter), bias, onednn)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple:
        x, weight, *adapter = ctx.saved_tensors
        _, for_x, for_weight, for_bias = ctx.needs_input_grad[:4]
        d_x = _multiply(d_y, _merged(weight, *adapter).T, None, ctx.onednn) if for_x else None
        d_weight = _multiply(d_y.T, x.T, None, ctx.onednn) if for_weight else None
        d_bias = d_y.sum(0) if for_bias else None
        d_adapter = [None] * len(adapter)
        if adapter and x is not None:
            # In bf16, each of these four thin products would need its own oneDNN kernels.
            (down, up), x, d_y = adapter, x.float(), d_y.float()
            d_adapter = [(d_y @ up).T @ x, d_y.T @ (x @ down.T)]
        return None, d_x, d_weight, d_bias, *d_adapter


def _merged(weight: Tensor, *adapter: Tensor) -> Tensor:
    return weight.addmm(*reversed(adapter)) if adapter else weight


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None, onednn: bool) -> Tensor:
    """`x @ weight.T + bias`, in the number format of `x`."""
    if onednn:
        return onednn_linear(x, weight, bias, NO_ACTIVATION)
    return functional.linear(x, weight.to(x.dtype), bias if bias is None else bias.to(x.dtype))
