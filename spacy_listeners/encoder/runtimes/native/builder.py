"""Filling the native structs from an encoder's weights, which `check_form` has passed."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy

from ....native.extension import Kernel, pack
from ....native.structs import ACTIVATIONS, Layer, Linear, Model, Norm, Table
from ...config import EncoderConfig
from ...shapes import attention_of
from ...weights import lora
from ...weights.quantized import SMALL_TABLES, quantize_rows
from ...weights.weight import Weight


class Builder:
    """Makes the structs for one kernel. For int8, weights are fp32 or in their stored form."""

    def __init__(
        self, config: EncoderConfig, weights: Mapping[str, Weight], kernel: Kernel, in_int8: bool
    ) -> None:
        self.config = config
        self.weights = dict(weights)
        self.kernel = kernel
        self.in_int8 = in_int8
        self.rank = lora.rank_of(weights) or 0

    def model(self, with_embeddings: bool) -> Model:
        config = self.config
        fields = self._embeddings() if with_embeddings else {}
        if (table := self._array("embeddings.attention_bias.weight")) is not None:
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
        expand, inner = f"{name}.ffn.intermediate", config.intermediate_width
        is_modern = config.family == "modernbert"
        fields: dict[str, Any] = {"reach": config.max_window}
        if is_modern:
            base, reach = attention_of(config, group)
            fields = {
                "reach": config.max_window if reach is None else reach,
                "rotation": _rotation(base, config.width // config.n_heads, config.max_window),
                "gate": self._linear(expand, (inner, 2 * inner)),
            }
        activation = ACTIVATIONS[config.activation]
        return Layer(
            qkv=self._linear(f"{name}.mha.input", has_outliers=True),
            mix=self._linear(f"{name}.mha.output"),
            expand=self._linear(expand, (0, inner), activation=activation, has_outliers=True),
            contract=self._linear(f"{name}.ffn.output", has_outliers=is_modern),
            qkv_norm=self._norm(f"{name}.attn_input_layer_norm"),
            expand_norm=self._norm(f"{name}.ffn_input_layer_norm"),
            attention_norm=self._norm(f"{name}.attn_residual_layer_norm"),
            output_norm=self._norm(f"{name}.ffn_residual_layer_norm"),
            **fields,
        )

    def _embeddings(self) -> dict[str, Any]:
        fields = {
            "pieces": self._table("embeddings.piece_embeddings"),
            "types": self._table("embeddings.type_embeddings"),
            "positions": self._table("embeddings.position_embeddings", self.config.first_position),
            "norm": self._norm("embeddings.embed_output_layer_norm"),
        }
        if "embeddings.projection.weight" in self.weights:
            fields["projection"] = self._linear("embeddings.projection")
        return fields

    def _table(self, name: str, first: int = 0) -> Table:
        if (weight := self.weights.get(f"{name}.weight")) is None:
            return Table()
        if f"{name}.scales" in self.weights:
            values, scales = self._matrix(name)
        elif not self.in_int8 or name.endswith(SMALL_TABLES):
            return Table(values=self._array(f"{name}.weight")[first:])
        else:
            values, scales = weight.prepared("int8 rows", lambda: self._matrix(name))
        return Table(values=values[first:], scales=scales[first:])

    def _norm(self, name: str) -> Norm:
        gain = self._array(f"{name}.weight")
        return Norm() if gain is None else Norm(gain=gain, bias=self._bias(name))

    def _linear(self, name: str, outputs: tuple[int, int] | None = None, **settings: int) -> Linear:
        """outputs: The first and the end of the matrix's rows to use, if not all."""
        weight = self.weights[f"{name}.weight"]
        first, end = outputs or (0, weight.shape[0])
        rows = slice(first, end)
        key = "panels", self.kernel.name, self.in_int8, first, end
        fields = weight.prepared(key, lambda: pack(self.kernel, *self._matrix(name, rows)))
        if f"{name}.scales" in self.weights:  # Equal int8 values may come with other scales.
            fields = fields | {"scales": self._array(f"{name}.scales")[rows]}
        if (down := self._array(f"{name}.lora_down")) is not None:
            up = self._array(f"{name}.lora_up")[rows].T.copy()
            fields = fields | {"rank": self.rank, "down": down, "up": up}
        sizes = {"n_inputs": weight.shape[1], "n_outputs": end - first}
        return Linear(bias=self._bias(name)[rows], **sizes, **settings, **fields)

    def _matrix(self, name: str, rows: slice = slice(None)) -> tuple[Any, Any]:
        """A matrix's values in this precision, and their scales or `None`."""
        values, scales = self._array(f"{name}.weight")[rows], self._array(f"{name}.scales")
        if scales is not None:
            return values, scales[rows]
        return quantize_rows(values) if self.in_int8 else (values, None)

    def _bias(self, name: str) -> numpy.ndarray:
        bias = self._array(f"{name}.bias")
        return numpy.zeros(self.weights[f"{name}.weight"].shape[0], "f") if bias is None else bias

    def _array(self, name: str) -> Any:
        """`None` if the encoder has no such weight."""
        weight = self.weights.get(name)
        return weight and numpy.require(weight.array, requirements=["C", "A"])


@lru_cache(4)
def _rotation(base: float, head_width: int, max_window: int) -> numpy.ndarray:
    """`Layer.rotation`. The angles are rounded to fp32 where `transformers` rounds them."""
    exponents = numpy.arange(0, head_width, 2, dtype="f") / numpy.float32(head_width)
    speeds = 1 / (base ** exponents.astype(float)).astype("f")
    angles = numpy.arange(max_window, dtype="f")[:, None] * speeds
    return numpy.hstack([numpy.cos(angles), numpy.sin(angles)])


def _distance_buckets(max_window: int) -> numpy.ndarray:
    """MPNet's bucket for each offset of a key from its query, from `1 - max_window` upwards."""
    offsets = numpy.arange(1 - max_window, max_window)
    bucket_starts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
    return numpy.searchsorted(bucket_starts, abs(offsets), "right") + 16 * (offsets > 0)
