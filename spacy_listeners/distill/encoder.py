"""The encoder that the student starts from."""

import json
from dataclasses import replace
from typing import Any

from ..encoder.families import FAMILIES
from ..encoder.modules.blocks import post_norm_layer
from ..engine.origin import Parts, Pretrained
from ..errors import ListenersError
from ..listeners.layers.transformer import engines_in
from ..weights import lora
from .teachers import Teachers

INHERITED = ("precision", "pieces", "prompt", "window", "overlap", "piece_budget")
"""The settings that a student which is cut from a teacher takes over."""


def first_encoder(
    teachers: Teachers, checkpoint: str | None, n_layers: int | None
) -> tuple[Parts, dict[str, Any]]:
    """The student's weights and its settings: a checkpoint's, or else the first teacher's."""
    settings: dict[str, Any] = {}
    if checkpoint:
        parts = Pretrained(checkpoint, None).read()
    else:
        engine = next(
            engine
            for nlp in teachers.pipelines
            for _, pipe in nlp.components
            for engine in engines_in(pipe)
        )
        contents: Any = engine.contents()
        if engine.snapshot.encoder.is_rounded:
            raise ListenersError(
                "The first pipeline is stored in int8, so the student cannot start from its "
                "weights. Name the pipeline that it was made from, or set --student."
            )
        tensors = {name: weight.tensor for name, weight in lora.merged(contents.weights).items()}
        parts = contents.config, tensors, contents.splitter
        settings = {name: getattr(engine.settings, name) for name in INHERITED}
    return (parts if n_layers is None else with_layers(parts, n_layers)), settings


def with_layers(parts: Parts, n_kept: int) -> Parts:
    """Keep the lowest layers, which unlike any others go on getting the input that they know."""
    config, tensors, splitter = parts
    family = FAMILIES.get(config.family)
    if not 1 <= n_kept <= config.n_layers:
        raise ListenersError(f"--layers is {n_kept}. Write a number from 1 to {config.n_layers}.")
    is_uniform = family and family.layer is post_norm_layer and config.n_groups == config.n_layers
    if not family or not is_uniform or config.backend != "packed":
        raise ListenersError(
            f"The layers of the family {config.family!r} cannot be taken apart. Leave out "
            "--layers, and name a smaller checkpoint with --student."
        )
    kept = {name: t for name, t in tensors.items() if config.heights_of(name)[0] <= n_kept}
    hf = json.dumps(config.hf | {family.keys["n_layers"]: n_kept})
    return replace(config, n_layers=n_kept, n_groups=n_kept, hf_json=hf), kept, splitter
