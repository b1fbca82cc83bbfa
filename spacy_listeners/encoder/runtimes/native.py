"""Prediction in C for the built-in families. It needs only numpy: see docs/native.md."""

import ctypes
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy

from ...errors import ListenersError
from ...native.extension import CONSTANTS, KERNELS, C, Kernel, kernel_name, pack, thread_limit
from ...native.structs import (
    ACTIVATIONS,
    Call,
    Layer,
    Linear,
    Model,
    Norm,
    Table,
    aligned,
    round_up,
)
from ..config import EncoderConfig
from ..pieces.cues import PIECE_MASK
from ..shapes import attention_of, distance_buckets, shapes
from ..weights import lora
from ..weights.quantized import SMALL_TABLES, check_form, quantize_rows, stays_fp32
from ..weights.weight import Weight
from .runtime import FROM_IDS, Ints, Runtime, States

CHUNK_ROWS = 144
"""A chunk of this size reuses each weight often, and its activations stay in a core's cache."""
MIN_CHUNK_ROWS = 36
"""With fewer rows in a chunk, the time goes into fetching the weights from memory."""
MIN_STEP_SIZE = 100_000
"""One more thread is started for each this many multiplications in a layer's smallest matrix."""


class NativeRuntime(Runtime):
    """Checks a batch, cuts it into chunks and has the C run them. Layers are prepared when used.

    weights: In fp32. For int8 they may also be in their stored int8 form, with the same output.
    precision: "int8" or "fp32".
    kernel: One of `KERNELS`, by default the best.
    """

    @staticmethod
    def knows(config: EncoderConfig) -> bool:
        """Whether the C implements this encoder's family, activation and sizes."""
        rotates_pairs = config.family != "modernbert" or config.width // config.n_heads % 2 == 0
        return config.backend == "packed" and config.activation in ACTIVATIONS and rotates_pairs

    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Weight],
        precision: str,
        kernel: str | None = None,
    ) -> None:
        name = kernel or kernel_name()
        if name is None or not self.knows(config):
            raise ListenersError(f"The native runtime can't run this {config.family} encoder here.")
        check_form(weights, shapes(config, lora.rank_of(weights)))  # The C checks no size.
        self.config = config
        self.precision = precision
        self.kernel = KERNELS[name]
        self._builder = Builder(config, weights, self.kernel, precision == "int8")
        self._models: dict[bool, Model] = {}
        self._layers: dict[int, Layer] = {}

    def __reduce__(self) -> tuple:
        """A copy builds its own structs, because structs hold addresses of this object's arrays."""
        return type(self), (self.config, self._builder.weights, self.precision)

    def run(
        self, ids: Ints, lengths: Sequence[int], states: States, start: int, stops: Sequence[int]
    ) -> list[States]:
        config = self.config
        windows = [0, *accumulate(int(length) for length in lengths if length)]
        if start == FROM_IDS:
            source = numpy.require(ids, numpy.int64, ["C", "A"])
        else:
            source = numpy.require(states, numpy.float32, ["C", "A"])
        self._check(source, lengths, start, stops)
        results = [aligned(numpy.float32, windows[-1], config.width) for _ in stops]
        if not results or not windows[-1]:
            return results

        stop, longest = stops[-1], int(max(lengths))
        outputs = numpy.zeros(stop + 1, numpy.uintp)
        outputs[list(stops)] = [result.ctypes.data for result in results]
        layers = [ctypes.addressof(self._layer(i)) if i >= start else 0 for i in range(stop)]
        worthwhile = max(1, windows[-1] * config.width**2 // MIN_STEP_SIZE)
        n_threads = min(thread_limit(), worthwhile, CONSTANTS["MAX_THREADS"])
        chunks = cut_chunks(windows, longest, n_threads)
        call = Call(
            start=start,
            stop=stop,
            n_threads=n_threads,
            n_chunks=len(chunks) - 1,
            model=ctypes.addressof(self._model(start == FROM_IDS)),
            layers=numpy.array(layers, numpy.uintp),
            windows=numpy.array(windows, numpy.int64),
            chunks=numpy.array(chunks, numpy.int64),
            outputs=outputs,
            **{"ids" if start == FROM_IDS else "states": source},
            **self._scratch([windows[i] for i in chunks], longest, n_threads),
        )
        C.forward(self.kernel.address, ctypes.addressof(call))
        return results

    def _check(
        self, source: numpy.ndarray, lengths: Sequence[int], start: int, stops: Sequence[int]
    ) -> None:
        """Refuse what would make the C read or write outside a buffer."""
        config, n_pieces = self.config, sum(lengths)
        shape = (n_pieces,) if start == FROM_IDS else (n_pieces, config.width)
        if not all(a < b for a, b in pairwise([FROM_IDS - 1, start, *stops, config.n_layers + 1])):
            problem = f"heights {start} to {list(stops)} of {config.n_layers} layers"
        elif not all(0 <= length <= config.max_window for length in lengths):
            problem = f"a window whose length is not within 0 to {config.max_window}"
        elif source.shape != shape:
            problem = f"input of shape {source.shape} in place of {shape}"
        elif start == FROM_IDS and (source & PIECE_MASK).max(initial=0) >= config.n_pieces:
            problem = f"a piece id outside its {config.n_pieces} embeddings"
        else:
            return
        raise ListenersError(
            f"The encoder was asked to run {problem}. "
            "Check that its tokenizer and settings belong to its weights."
        )

    def _scratch(self, chunk_starts: list[int], longest: int, n_threads: int) -> dict:
        """The scratch fields of `Call`. native.h and attention.h state the sizes."""
        config, pad = self.config, CONSTANTS["PAD"]
        slots = n_threads if len(chunk_starts) > 2 else 1
        rows = max(end - first for first, end in pairwise(chunk_starts))
        widest = max(3 * config.width, config.intermediate_width, config.embedding_width)
        columns = round_up(widest, pad)
        head_columns = round_up(config.width // config.n_heads, pad)
        attention = (2 * head_columns + pad) * (longest + pad)
        return {
            "max_rows": rows,
            "max_columns": columns,
            "max_rank": self._builder.rank,
            "attention_size": attention,
            "wide": aligned(numpy.float32, slots, rows, columns),
            "narrow": aligned(numpy.float32, slots, rows, config.width),
            "bytes": aligned(numpy.uint8, slots, rows, columns, CONSTANTS["GROUP"]),
            "rows": aligned(numpy.uint8, slots, rows, CONSTANTS["Row"]),
            "adapted": numpy.empty((slots, rows, self._builder.rank), numpy.float32),
            "attention": aligned(numpy.float32, n_threads, attention),
        }

    # `setdefault` keeps the first of two threads' structs, so that no address in use is freed.

    def _model(self, with_embeddings: bool) -> Model:
        if with_embeddings not in self._models:
            self._models.setdefault(with_embeddings, self._builder.model(with_embeddings))
        return self._models[with_embeddings]

    def _layer(self, i: int) -> Layer:
        group = i * self.config.n_groups // self.config.n_layers
        if group not in self._layers:
            self._layers.setdefault(group, self._builder.layer(group))
        return self._layers[group]


def cut_chunks(windows: list[int], longest: int, n_threads: int) -> list[int]:
    """Divide windows into chunks. Returns each chunk's first window, then the number of windows.

    windows: Each window's first piece, and then the number of pieces.

    Chunks shrink towards the end, so that the threads finish together. A batch that is too small
    to give each thread an even share stays one chunk, whose steps the threads share.
    """
    n_windows, n_pieces = len(windows) - 1, windows[-1]
    if n_threads > 1 and n_pieces < 2 * n_threads * max(longest, MIN_CHUNK_ROWS):
        return [0, n_windows]
    chunks = [0]
    while (first := chunks[-1]) < n_windows:
        share = (n_pieces - windows[first]) // (2 * n_threads - 1)
        rows = min(CHUNK_ROWS, max(MIN_CHUNK_ROWS, share))
        chunks.append(max(first + 1, bisect_right(windows, windows[first] + rows) - 1))
    return chunks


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
            fields["distance_bias"] = table[distance_buckets(config.max_window)[::-1]].T.copy()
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
            "cues": self._table("embeddings.cue_embeddings"),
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
        elif not self._rounds(name) or name.endswith(SMALL_TABLES):
            return Table(values=self._array(f"{name}.weight")[first:])
        else:
            values, scales = weight.prepared("int8 rows", lambda: self._matrix(name))
        return Table(values=values[first:], scales=scales[first:])

    def _norm(self, name: str) -> Norm:
        gain = self._array(f"{name}.weight")
        return Norm() if gain is None else Norm(gain=gain, bias=self._bias(name))

    def _linear(self, name: str, outputs: tuple[int, int] | None = None, **settings: int) -> Linear:
        """The struct for a linear layer. `outputs` is the range of its rows to use, if not all."""
        weight = self.weights[f"{name}.weight"]
        first, end = outputs or (0, weight.shape[0])
        rows = slice(first, end)
        key = "panels", self.kernel.name, self._rounds(name), first, end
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
        return quantize_rows(values) if self._rounds(name) else (values, None)

    def _rounds(self, name: str) -> bool:
        return self.in_int8 and not stays_fp32(self.config, name)

    def _bias(self, name: str) -> numpy.ndarray:
        bias = self._array(f"{name}.bias")
        return numpy.zeros(self.weights[f"{name}.weight"].shape[0], "f") if bias is None else bias

    def _array(self, name: str) -> Any:
        """A weight's values, contiguous and aligned, or `None` if there is no such weight."""
        weight = self.weights.get(name)
        return weight and numpy.require(weight.array, requirements=["C", "A"])


@lru_cache(4)
def _rotation(base: float, head_width: int, max_window: int) -> numpy.ndarray:
    """Rotary cosines and sines, `[max_window, head_width]`, rounded as in `transformers`."""
    exponents = numpy.arange(0, head_width, 2, dtype="f") / numpy.float32(head_width)
    speeds = 1 / (base ** exponents.astype(float)).astype("f")
    angles = numpy.arange(max_window, dtype="f")[:, None] * speeds
    return numpy.hstack([numpy.cos(angles), numpy.sin(angles)])
