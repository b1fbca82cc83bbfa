"""The stored int8 form of an encoder's weights, which is the same on every CPU.

A matrix `X.weight` becomes int8, and row `i` stands for `X.weight[i] * X.scales[i]`. Values are
within ±127, and in each row, columns `2k` and `2k + 1` sum to within ±128. That second rule lets
x86 without VNNI sum two products in 16 bits, so every CPU multiplies the same integers.
"""

from collections.abc import Mapping

import numpy

from ...errors import ListenersError
from ..config import EncoderConfig
from .weight import Weight

SMALL_TABLES = ("type_embeddings", "cue_embeddings", "attention_bias")
"""Tables that stay fp32: they take little room, and their errors would reach every piece."""
BLOCK_SIZE = 1 << 16
"""The number of values converted at a time, so that the temporary arrays stay in the cache."""


def is_quantized(weights: Mapping[str, Weight]) -> bool:
    return any(name.endswith(".scales") for name in weights)


def stays_fp32(config: EncoderConfig, name: str) -> bool:
    """Whether int8 leaves this weight or module of an encoder unrounded.

    About two thirds of the way up, ModernBERT gives a few pieces huge values. Any rounding below
    that changes which pieces those are, and their vectors end far off.
    """
    return config.family == "modernbert" and config.heights_of(name)[0] <= 3 * config.n_layers // 4


def quantize(
    weights: Mapping[str, Weight], config: EncoderConfig | None = None
) -> dict[str, Weight]:
    """The weights with linear layers and big tables in int8. All others are kept as given.

    config: That of the weights' encoder. A head's weights have none.
    """
    result = dict(weights)
    for name, weight in weights.items():
        if config and stays_fp32(config, name):
            continue
        if (scales := _scales_of(name, weight.shape)) and scales not in weights:
            result[name], result[scales] = map(Weight, quantize_rows(weight.array))
    return result


def check_form(weights: Mapping[str, Weight], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse weights that are not of these shapes, in fp32 or in the stored form."""
    expected: dict[str, tuple] = {name: ("float32", shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if (scales := _scales_of(name, shape)) and scales in weights:
            expected |= {name: ("int8", shape), scales: ("float32", shape[:1])}
    for name in expected | dict(weights):
        weight = weights.get(name)
        found = weight and (weight.dtype, weight.shape)
        if found != (wanted := expected.get(name)):
            problem = f"is {found or 'missing'}, but the sizes that it claims make it {wanted}"
        elif weight and weight.dtype == "int8" and not _is_within_bound(weight):
            problem = "has neighbours that sum to more than 128"
        else:
            continue
        raise ListenersError(
            f"The saved encoder is damaged: its weight {name} {problem}. "
            "Restore it from a good copy."
        )


def _is_within_bound(weight: Weight) -> bool:
    def check() -> bool:
        paired = weight.array[:, : weight.shape[1] // 2 * 2]
        for rows in numpy.array_split(paired, 1 + weight.nbytes // (2 * BLOCK_SIZE)):
            pairs = numpy.ascontiguousarray(rows).view(numpy.int16)  # Faster than slicing columns.
            if abs((pairs >> 8) + (pairs << 8 >> 8)).max(initial=0) > 128:
                return False
        return True

    return weight.prepared("is within bound", check)


def _scales_of(name: str, shape: tuple[int, ...]) -> str | None:
    """The name of this weight's scales in the stored form, or `None` if it stays fp32."""
    module, _, kind = name.rpartition(".")
    is_matrix = kind == "weight" and len(shape) == 2
    return f"{module}.scales" if is_matrix and not module.endswith(SMALL_TABLES) else None


def dequantize(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """The fp32 weights that the stored form stands for."""
    result = dict(weights)
    for module in (name.removesuffix(".scales") for name in weights if name.endswith(".scales")):
        scales = result.pop(f"{module}.scales").array
        result[f"{module}.weight"] = Weight(result[f"{module}.weight"].array * scales[:, None])
    return result


def rounded(matrix: Weight) -> Weight:
    """The fp32 matrix that this one's int8 form stands for, on the same device."""
    values, scales = quantize_rows(matrix.array)
    return Weight(values * scales[:, None]).to(matrix.device)


def quantize_rows(matrix: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """int8 `[rows, columns]` and fp32 scales `[rows]`. A row that isn't finite gets a NaN scale."""
    values = numpy.empty(matrix.shape, numpy.int8)
    scales = numpy.empty(len(matrix), numpy.float32)
    n_rows = max(1, BLOCK_SIZE // matrix.shape[1])
    with numpy.errstate(all="ignore"):
        for first in range(0, len(matrix), n_rows):
            block = slice(first, first + n_rows)
            rows = matrix[block]
            pairs = rows[:, :-1:2] + rows[:, 1::2]
            largest = numpy.maximum(abs(rows).max(1), abs(pairs).max(1, initial=1e-30))
            finite = numpy.isfinite(largest)
            scales[block] = numpy.where(finite, largest / numpy.float32(127), numpy.nan)
            values[block] = numpy.rint(rows / scales[block, None])
            values[block][~finite] = 0  # CPUs cast NaN to different integers.
    return values, scales
