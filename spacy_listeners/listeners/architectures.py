"""The registered builders. They read no file: that happens in `initialize`.

The config system reads signatures, so each encoder's builder has to spell out the shared settings.
"""

from dataclasses import replace
from typing import Any

from thinc.api import Model

from ..compat.stack import component_being_added
from ..engine.origin import Explicit, Pretrained
from ..engine.settings import SETTING_NAMES, Settings
from .blocks import our_blocks
from .host import host
from .layers.listener import Kind, listener
from .layers.transformer import transformer
from .layers.wrapper import wrapper


def build_pretrained_transformer(
    *,
    name: str | None,
    revision: str | None = None,
    tokenizer_settings: dict[str, Any] | None = None,
    trim_to: int | None = None,
    precision: str = "auto",
    frozen: bool = False,
    frozen_layers: int | None = None,
    frozen_dropout: bool = False,
    learn_rate_factor: float = 1.0,
    layer_decay: float = 1.0,
    lora_rank: int | None = None,
    gradient_checkpointing: bool = False,
    dropout: float | None = None,
    piece_dropout: float = 0.0,
    pieces: str = "whole-text",
    prompt: str | None = None,
    window: int | None = None,
    overlap: int | None = None,
    piece_budget: int = 2048,
    wrapped_listener: Model | None = None,
) -> Model:
    """An encoder whose sizes, tokenizer and weights come from a Hub id or a folder."""
    settings = Settings(
        origin=Pretrained(name, revision, tokenizer_settings, trim_to),
        precision=precision,
        frozen=frozen,
        frozen_layers=frozen_layers,
        frozen_dropout=frozen_dropout,
        learn_rate_factor=learn_rate_factor,
        layer_decay=layer_decay,
        lora_rank=lora_rank,
        gradient_checkpointing=gradient_checkpointing,
        dropout=dropout,
        piece_dropout=piece_dropout,
        pieces=pieces,
        prompt=prompt,
        window=window,
        overlap=overlap,
        piece_budget=piece_budget,
    )
    return _build(settings, wrapped_listener)


def build_transformer(
    *,
    family: str,
    width: int,
    n_layers: int,
    n_heads: int,
    tokenizer: str,
    tokenizer_settings: dict[str, Any] | None = None,
    weights: str | None = None,
    intermediate_width: int | None = None,
    embedding_width: int | None = None,
    n_positions: int | None = None,
    precision: str = "auto",
    frozen: bool = False,
    frozen_layers: int | None = None,
    frozen_dropout: bool = False,
    learn_rate_factor: float = 1.0,
    layer_decay: float = 1.0,
    lora_rank: int | None = None,
    gradient_checkpointing: bool = False,
    dropout: float | None = None,
    piece_dropout: float = 0.0,
    pieces: str = "whole-text",
    prompt: str | None = None,
    window: int | None = None,
    overlap: int | None = None,
    piece_budget: int = 2048,
    wrapped_listener: Model | None = None,
) -> Model:
    """An encoder of stated sizes, with random weights or those of a checkpoint that fits."""
    sizes = {
        "width": width,
        "n_layers": n_layers,
        "n_heads": n_heads,
        "intermediate_width": intermediate_width,
        "embedding_width": embedding_width,
        "n_positions": n_positions,
    }
    stated = {name: size for name, size in sizes.items() if size is not None}
    settings = Settings(
        origin=Explicit(family, stated, tokenizer, weights, tokenizer_settings),
        precision=precision,
        frozen=frozen,
        frozen_layers=frozen_layers,
        frozen_dropout=frozen_dropout,
        learn_rate_factor=learn_rate_factor,
        layer_decay=layer_decay,
        lora_rank=lora_rank,
        gradient_checkpointing=gradient_checkpointing,
        dropout=dropout,
        piece_dropout=piece_dropout,
        pieces=pieces,
        prompt=prompt,
        window=window,
        overlap=overlap,
        piece_budget=piece_budget,
    )
    return _build(settings, wrapped_listener)


def _build(settings: Settings, wrapped_listener: Model | None) -> Model:
    if call := component_being_added():
        host(call["self"])
        if _has_frozen_dropout(call.get("config", {})):
            settings = replace(settings, frozen_dropout=True)
    encoder = transformer(settings)
    return encoder if wrapped_listener is None else wrapper(encoder, wrapped_listener)


def _has_frozen_dropout(component: dict[str, Any]) -> bool:
    """Bring the blocks that version 0.1.0 filled up to date, and say whether all have it on.

    That version always applied dropout in frozen layers. Its blocks state all other settings.
    """
    blocks = [block for _, block in our_blocks(component, "Transformer")]
    for block in blocks:
        if block.keys() >= set(SETTING_NAMES) - {"frozen_dropout", "piece_dropout", "prompt"}:
            block.setdefault("frozen_dropout", True)
    return bool(blocks) and all(block.get("frozen_dropout") is True for block in blocks)


def _listener(
    kind: Kind,
    upstream: str,
    pooling: Any,
    grad_factor: float,
    width: int | None,
    linear_map: bool = False,
    n_layers: int | None = None,
) -> Model:
    if call := component_being_added():
        host(call["self"])
    return listener(kind, upstream, pooling, grad_factor, width, linear_map, n_layers)


def build_last_layer_listener(
    *,
    upstream: str = "*",
    pooling: Model | None = None,
    grad_factor: float = 1.0,
    width: int | None = None,
    linear_map: bool = False,
) -> Model:
    """One vector for each token, from the last layer."""
    return _listener("last_layer", upstream, pooling, grad_factor, width, linear_map)


def build_scalar_weighting_listener(
    *,
    upstream: str = "*",
    pooling: Model | None = None,
    grad_factor: float = 1.0,
    width: int | None = None,
) -> Model:
    """One vector for each token, from a learned mix of the embeddings and all layers."""
    return _listener("scalar_weighting", upstream, pooling, grad_factor, width)


def build_layers_listener(
    *,
    upstream: str = "*",
    pooling: Model | None = None,
    grad_factor: float = 1.0,
    width: int | None = None,
    linear_map: bool = False,
    n_layers: int | None = None,
) -> Model:
    """For each document, a list of token vectors: the embeddings', then each layer's."""
    return _listener("layers", upstream, pooling, grad_factor, width, linear_map, n_layers)


def build_document_listener(
    *,
    upstream: str = "*",
    pooling: str = "mean",
    grad_factor: float = 1.0,
    width: int | None = None,
    linear_map: bool = False,
) -> Model:
    """One vector for each document, over all its windows: their "start" markers, or the "mean"."""
    return _listener("document", upstream, pooling, grad_factor, width, linear_map)
