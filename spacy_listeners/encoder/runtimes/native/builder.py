"""Filling the native structs from an encoder's weights.

The C trusts every pointer and size, so each weight's shape and type is checked here.
"""

from collections.abc import Mapping
from typing import Any

import numpy

from ....errors import ListenersError
from ....native.extension import Kernel
from ....native.structs import ACTIVATIONS, Layer, Linear, Model, Norm, pack
from ....weights import lora
from ....weights.quantized import quantize_rows
from ....weights.weight import Weight
from ...config import EncoderConfig


class Builder:
    """Makes the structs for one kernel from fp32 weights, or from their stored int8 form."""

    def __init__(self, config: EncoderConfig, weights: Mapping[str, Weight], kernel: Kernel):
        self.config = config
        self.weights = dict(weights)
        self.kernel = kernel
        self.rank = lora.rank_of(weights) or 0

    def model(self, with_embeddings: bool) -> Model:
        config = self.config
        fields = self._embeddings() if with_embeddings else {}
        if config.family == "mpnet":
            table = self._array("embeddings.attention_bias.weight", 32, config.n_heads)
            fields["distance_bias"] = table[_distance_buckets(config.max_window)].T.copy()
        return Model(
            width=config.width,
            embedding_width=config.embedding_width,
            n_heads=config.n_heads,
            max_window=config.max_window,
            epsilon=config.layer_norm_eps,
            **fields,
        )

    def layer(self, group: int) -> Layer:
        config, name = self.config, f"layers.{group}"
        width, inner = config.width, config.intermediate_width
        activation = ACTIVATIONS[config.activation]
        return Layer(
            qkv=self._linear(f"{name}.mha.input", 3 * width, width, has_outliers=True),
            mix=self._linear(f"{name}.mha.output", width, width),
            expand=self._linear(
                f"{name}.ffn.intermediate", inner, width, activation=activation, has_outliers=True
            ),
            contract=self._linear(f"{name}.ffn.output", width, inner),
            attention_norm=self._norm(f"{name}.attn_residual_layer_norm", width),
            output_norm=self._norm(f"{name}.ffn_residual_layer_norm", width),
        )

    def _embeddings(self) -> dict[str, Any]:
        config, width = self.config, self.config.embedding_width
        fields: dict[str, Any] = {"norm": self._norm("embeddings.embed_output_layer_norm", width)}
        for kind, skip in (("piece", 0), ("position", config.first_position)):
            n_rows = config.n_pieces if kind == "piece" else config.n_positions
            values, scales = self._table(f"embeddings.{kind}_embeddings", n_rows, width)
            fields |= {f"{kind}s": values[skip:], f"{kind}_scales": scales[skip:]}
        if config.n_types:
            fields["type"] = self._array("embeddings.type_embeddings.weight", config.n_types, width)
        else:
            fields["type"] = numpy.zeros(width, numpy.float32)
        if width != config.width or config.family == "albert":
            fields["projection"] = self._linear("embeddings.projection", config.width, width)
        return fields

    def _table(self, name: str, n_rows: int, width: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        if f"{name}.scales" in self.weights:
            return self._int8(name, n_rows, width)
        weight = self._weight(f"{name}.weight", n_rows, width)
        return weight.prepared("int8 rows", lambda: self._int8(name, n_rows, width))

    def _norm(self, name: str, width: int) -> Norm:
        gain, bias = (self._array(f"{name}.{part}", width) for part in ("weight", "bias"))
        return Norm(gain=gain, bias=bias)

    def _linear(self, name: str, n_outputs: int, n_inputs: int, **settings: int) -> Linear:
        weight = self._weight(f"{name}.weight", n_outputs, n_inputs)
        key = ("panels", self.kernel.panel_width)
        fields = weight.prepared(
            key, lambda: pack(self.kernel, *self._int8(name, n_outputs, n_inputs))
        )
        if f"{name}.scales" in self.weights:  # Equal int8 values may come with other scales.
            fields = fields | {"scales": self._int8(name, n_outputs, n_inputs)[1]}
        if f"{name}.lora_down" in self.weights or f"{name}.lora_up" in self.weights:
            rank = self.rank
            fields = fields | {
                "rank": rank,
                "down": self._array(f"{name}.lora_down", rank, n_inputs),
                "up": self._array(f"{name}.lora_up", n_outputs, rank).T.copy(),
            }
        bias = self._array(f"{name}.bias", n_outputs)
        return Linear(n_inputs=n_inputs, n_outputs=n_outputs, bias=bias, **settings, **fields)

    def _int8(self, name: str, n_rows: int, n_columns: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        """A matrix's int8 values and its scales, whichever form it is held in."""
        if f"{name}.scales" not in self.weights:
            return quantize_rows(self._array(f"{name}.weight", n_rows, n_columns))
        values = self._array(f"{name}.weight", n_rows, n_columns, dtype=numpy.int8)
        return values, self._array(f"{name}.scales", n_rows)

    def _array(self, name: str, *shape: int, dtype: type = numpy.float32) -> numpy.ndarray:
        array = self._weight(name, *shape).array
        if array.dtype != dtype:
            raise _damaged(name, f"holds {array.dtype} in place of {numpy.dtype(dtype)}")
        return numpy.require(array, requirements=["C", "A"])

    def _weight(self, name: str, *shape: int) -> Weight:
        if name not in self.weights:
            raise _damaged(name, "is missing")
        if self.weights[name].shape != shape:
            raise _damaged(name, f"has the shape {self.weights[name].shape} in place of {shape}")
        return self.weights[name]


def _damaged(name: str, problem: str) -> ListenersError:
    return ListenersError(
        f"The encoder's weight {name!r} {problem}. Its file is damaged: restore or remake it."
    )


def _distance_buckets(max_window: int) -> numpy.ndarray:
    """MPNet's bucket for each offset of a key from its query, from `1 - max_window` upwards."""
    offsets = numpy.arange(1 - max_window, max_window)
    bucket_starts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
    return numpy.searchsorted(bucket_starts, abs(offsets), "right") + 16 * (offsets > 0)
