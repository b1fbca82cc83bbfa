"""An encoder as a value: its shape, its weights, and how it runs."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ..compat.extras import check_torch, has_torch
from ..compat.forks import cached_property
from ..errors import ListenersError
from ..native.extension import kernel_name, why_no_kernel
from .config import EncoderConfig
from .devices import resolve_precision
from .options import Options
from .runtimes.native import NativeRuntime
from .runtimes.runtime import FROM_IDS, Runtime
from .shapes import Shapes, shapes
from .weights import lora
from .weights.quantized import check_form, dequantize, is_quantized
from .weights.weight import Weight

if TYPE_CHECKING:
    from .runtimes.on_torch import TorchRuntime


class Encoder:
    """Weights with the runtimes that compute with them. Each runtime is built at its first use.

    weights: By name. No tensor is copied. Adapters are merged or added to fit `options.lora_rank`.
    device: As torch names it, such as "cpu" or "cuda:0".
    """

    def __init__(
        self, config: EncoderConfig, weights: Mapping[str, Weight], options: Options, device: str
    ) -> None:
        self.config = config
        self.options = options
        self.is_rounded = is_quantized(weights)
        """Whether the weights exist only in int8. Such an encoder predicts, but cannot learn."""
        if self.is_rounded and (
            options.precision not in ("int8", "auto") or options.lora_rank != lora.rank_of(weights)
        ):
            raise only_int8("change its `precision` or `lora_rank`")
        setting = "int8" if self.is_rounded else options.precision
        self.precision, self.kernel = _choose_runtime(config, setting, device)
        """The number format of prediction, and the native kernel's name or `None` for torch."""
        if self.kernel and (self.is_rounded or not has_torch()):
            device = "cpu"  # This encoder predicts in C and cannot learn, so it needs no GPU.
        self.device = device
        check_form(weights, self._shapes(lora.rank_of(weights)))
        moved = {name: weight.to(device) for name, weight in weights.items()}
        self.weights: Mapping[str, Weight] = _with_rank(config, moved, options.lora_rank)
        self.rates = options.rates(config, list(self.weights))
        """The weights that learn, each with its factor on the optimizer's rate."""

    def _shapes(self, lora_rank: int | None) -> Shapes:
        if NativeRuntime.knows(self.config):
            return shapes(self.config, lora_rank)
        from .runtimes.networks import shapes as shapes_on_torch

        return shapes_on_torch(self.config, lora_rank)

    @cached_property
    def runtime(self) -> Runtime:
        """The runtime that predicts."""
        if self.kernel:
            return NativeRuntime(self.config, self.weights, self.precision, self.kernel)
        return self.torch_runtime

    @cached_property
    def torch_runtime(self) -> "TorchRuntime":
        check_torch()
        from .runtimes.on_torch import TorchRuntime

        weights, options = self.weights, self.options
        if self.is_rounded:
            options = replace(options, precision="auto")  # The weights must not be rounded twice.
            weights = {name: weight.deduplicated() for name, weight in dequantize(weights).items()}
        return TorchRuntime(self.config, weights, options, self.device, self.rates)

    @cached_property
    def trunk_height(self) -> int:
        """The highest layer whose output training may take from the predicting runtime.

        That is the last layer below all weights that learn. The result is `FROM_IDS`, for no layer,
        if `frozen_dropout` asks for dropout there, or for the number format of training.
        """
        config, options = self.config, self.options
        stated = config.dropout, config.attention_dropout, config.hf.get("embedding_dropout")
        rates = stated if options.dropout is None else ()
        is_exact = self.precision == "fp32" and not any([options.dropout, *rates])
        if config.backend != "packed" or (options.frozen_dropout and not is_exact):
            return FROM_IDS
        return min(config.heights_of(name)[0] for name in self.rates) - 1

    def weights_by_height(self) -> list[frozenset[tuple[str, Weight]]]:
        """For each height, the names and weights that compute it from the height below."""
        groups: list[set] = [set() for _ in range(self.config.n_layers + 1)]
        for name, weight in lora.without_idle_adapters(self.weights).items():
            # A padded network cannot start in the middle, so it shares all of a pass or nothing.
            for height in self.config.heights_of(name) if self.config.backend == "packed" else [0]:
                groups[height].add((name, weight))
        return list(map(frozenset, groups))

    def succeeded_by(self, changed: Mapping[str, Weight]) -> "Encoder":
        """A new encoder with some weights changed. This encoder's torch network moves to it."""
        successor = copy.copy(self)
        successor.weights = {**self.weights, **changed}
        vars(successor).pop("runtime", None)
        if "torch_runtime" in vars(self):
            self.torch_runtime.point_at(changed)
        return successor


def only_int8(action: str) -> ListenersError:
    return ListenersError(
        f"This encoder was stored in int8 for serving, so you cannot {action}. Do that with the "
        "pipeline that it was made from, and run `listeners compact --precision int8` again."
    )


def _choose_runtime(config: EncoderConfig, setting: str, device: str) -> tuple[str, str | None]:
    """The precision that predicts under `setting`, and the native kernel or `None` for torch."""
    kernel, precision = kernel_name(), resolve_precision(setting, device, train=False)
    if not NativeRuntime.knows(config):
        extra = "torch" if config.backend == "packed" else "transformers"
        check_torch(f"An encoder of the family {config.family!r}", extra)
    elif kernel is None:
        check_torch(f"{why_no_kernel()} Without it, prediction")
    elif setting == "int8" or not has_torch():
        return "int8" if setting == "int8" else "fp32", kernel
    elif device == "cpu" and precision == "fp32":
        # On Arm, torch's libraries can use matrix units that the native runtime doesn't.
        return "fp32", None if kernel == "arm-dotprod" else kernel
    return precision, None


def _with_rank(
    config: EncoderConfig, weights: dict[str, Weight], rank: int | None
) -> dict[str, Weight]:
    """Weights with the same output and adapters of this rank. Old adapters are merged first."""
    if rank == lora.rank_of(weights):
        return weights
    check_torch("Changing `lora_rank`")
    if rank is None:
        return lora.merged(weights)
    from .runtimes.networks import build_network

    layers = build_network(config, Options()).dense_layers()
    return lora.with_adapters(lora.merged(weights), rank, layers)
