"""The weights that an encoder of a built-in family has, worked out without torch."""

from collections.abc import Mapping
from functools import lru_cache

import numpy

from ..errors import ListenersError, check_int
from .config import MAX_SIZES, EncoderConfig
from .pieces.cues import N_CUES

Shapes = Mapping[str, tuple[int, ...]]
MPNET_BUCKETS = 32


@lru_cache(16)
def shapes(config: EncoderConfig, lora_rank: int | None = None) -> Shapes:
    """The name and shape of each weight, which are those of the torch network's parameters."""
    found: dict[str, tuple[int, ...]] = {}
    width, narrow, inner = config.width, config.embedding_width, config.intermediate_width
    is_modern = config.family == "modernbert"

    def table(name: str, n_rows: int, n_columns: int = narrow) -> None:
        if n_rows:
            found[f"embeddings.{name}.weight"] = (n_rows, n_columns)

    def norm(name: str, size: int = width) -> None:
        found[f"{name}.weight"] = (size,)
        if not is_modern or config.hf["norm_bias"]:
            found[f"{name}.bias"] = (size,)

    def linear(name: str, n_outputs: int, n_inputs: int, rank: int | None = lora_rank) -> None:
        found[f"{name}.weight"] = (n_outputs, n_inputs)
        if not is_modern:
            found[f"{name}.bias"] = (n_outputs,)
        if rank:
            found[f"{name}.lora_down"] = (rank, n_inputs)
            found[f"{name}.lora_up"] = (n_outputs, rank)

    table("piece_embeddings", config.n_pieces)
    table("type_embeddings", config.n_types)
    table("cue_embeddings", N_CUES * config.has_cues)
    table("position_embeddings", 0 if is_modern else config.n_positions)
    if narrow != width:
        linear("embeddings.projection", width, narrow, None)
    norm("embeddings.embed_output_layer_norm", narrow)
    if config.family == "albert":  # ALBERT projects even between equal widths.
        linear("embeddings.projection", width, narrow, None)
    table("attention_bias", MPNET_BUCKETS * (config.family == "mpnet"), config.n_heads)
    for i in range(config.n_groups):
        linear(f"layers.{i}.mha.input", 3 * width, width)
        linear(f"layers.{i}.mha.output", width, width)
        linear(f"layers.{i}.ffn.intermediate", 2 * inner if is_modern else inner, width)
        linear(f"layers.{i}.ffn.output", width, inner)
        if not is_modern or i:
            norm(f"layers.{i}.attn_{'input' if is_modern else 'residual'}_layer_norm")
        if is_modern:
            norm(f"layers.{i}.ffn_input_layer_norm")
        if not is_modern or i == config.n_layers - 1:
            norm(f"layers.{i}.ffn_residual_layer_norm")
    return found


def attention_of(config: EncoderConfig, i: int) -> tuple[float, int | None]:
    """For ModernBERT's layer `i`: its rotary base, and how far a piece sees if that is limited."""
    hf = config.hf
    if kinds := hf.get("layer_types"):
        local = kinds[i] == "sliding_attention"
    else:
        local = i % hf.get("global_attn_every_n_layers", 3) != 0
    rope = (hf.get("rope_parameters") or {}).get("sliding_attention" if local else "full_attention")
    if rope is None:  # Older saved pipelines have no `rope_parameters`.
        base = hf.get("local_rope_theta", 1e4) if local else hf.get("global_rope_theta", 16e4)
        rope = {"rope_theta": base}
    if rope.get("rope_type", "default") != "default":
        raise ListenersError(f"The rope_type {rope['rope_type']!r} is not supported. Use default.")
    check_int("local_attention", hf["local_attention"], 1, MAX_SIZES["n_positions"])
    return rope["rope_theta"], hf["local_attention"] // 2 if local else None


def distance_buckets(max_window: int) -> numpy.ndarray:
    """MPNet's bucket for each offset of a key from its query, from `1 - max_window` upwards."""
    offsets = numpy.arange(1 - max_window, max_window)
    bucket_starts = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
    return numpy.searchsorted(bucket_starts, abs(offsets), "right") + MPNET_BUCKETS // 2 * (
        offsets > 0
    )
