"""The registered architectures. They read no file: checkpoints are read in `initialize`.

The config system reads signatures, so both encoders have to list all the settings.
"""

from typing import Any

from thinc.api import Model

from ..compat.spacy_private import component_being_added
from ..engine.engine import Engine
from ..engine.origin import Explicit, Origin, Pretrained
from ..engine.settings import SETTING_NAMES, Settings
from .blocks import our_blocks
from .host import host
from .layers.listener import Kind, listener
from .layers.transformer import transformer
from .replace import wrapper

SIZES = ("width", "n_layers", "n_heads", "intermediate_width", "embedding_width", "n_positions")


def build_pretrained_transformer(
    *,
    name: str | None,
    revision: str | None = None,
    tokenizer_settings: dict[str, Any] | None = None,
    trim_to: int | None = None,
    n_layers: int | None = None,
    cues: bool = False,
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
    origin = Pretrained(name, revision, tokenizer_settings, trim_to, n_layers, cues)
    return _encoder(origin, locals())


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
    arguments = dict(locals())
    sizes = {name: arguments[name] for name in SIZES if arguments[name] is not None}
    return _encoder(Explicit(family, sizes, tokenizer, weights, tokenizer_settings), arguments)


def _encoder(origin: Origin, arguments: dict[str, Any]) -> Model:
    """An encoder or a wrapper, from the arguments of one of the two functions above."""
    settings = {name: arguments[name] for name in SETTING_NAMES}
    if call := component_being_added():
        host(call["self"])
        if _has_frozen_dropout(call.get("config", {})):
            settings["frozen_dropout"] = True
    encoder = transformer(Engine(Settings(origin=origin, **settings)))
    wrapped = arguments["wrapped_listener"]
    return encoder if wrapped is None else wrapper(encoder, wrapped)


def _has_frozen_dropout(component: dict[str, Any]) -> bool:
    """Add `frozen_dropout = true` to encoder blocks saved by 0.1.0. Say if all blocks have it.

    Version 0.1.0 always applied dropout in frozen layers. Its blocks list all the other settings.
    """
    blocks = [block for _, block in our_blocks(component, "Transformer")]
    for block in blocks:
        if block.keys() >= set(SETTING_NAMES) - {"frozen_dropout", "piece_dropout", "prompt"}:
            block.setdefault("frozen_dropout", True)
    return bool(blocks) and all(block.get("frozen_dropout") is True for block in blocks)


def _listener(kind: Kind, **arguments: Any) -> Model:
    if call := component_being_added():
        host(call["self"])
    return listener(kind, **arguments)


def build_last_layer_listener(
    *,
    upstream: str = "*",
    pooling: Model | None = None,
    grad_factor: float = 1.0,
    width: int | None = None,
    linear_map: bool = False,
) -> Model:
    """One vector for each token, from the last layer."""
    return _listener("last_layer", **locals())


def build_scalar_weighting_listener(
    *,
    upstream: str = "*",
    pooling: Model | None = None,
    grad_factor: float = 1.0,
    width: int | None = None,
) -> Model:
    """One vector for each token, from a learned mix of the embeddings and all layers."""
    return _listener("scalar_weighting", **locals())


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
    return _listener("layers", **locals())


def build_document_listener(
    *,
    upstream: str = "*",
    pooling: str = "mean",
    grad_factor: float = 1.0,
    width: int | None = None,
    linear_map: bool = False,
) -> Model:
    """One vector for each document, over all its windows: their "start" markers, or the "mean"."""
    return _listener("document", **locals())
