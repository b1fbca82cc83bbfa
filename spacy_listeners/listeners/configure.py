"""Changing the settings of an encoder that is already in a pipeline."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from spacy.language import Language

from ..engine.engine import Engine
from ..errors import ListenersError, check_int
from .blocks import get_component, inline_variables, our_blocks
from .layers.find import listening
from .layers.transformer import engines_in
from .replace import replace_listeners
from .wiring import wire


def configure(nlp: Language, component: str, **settings: Any) -> None:
    """Change the settings of a shared encoder, or of a head's own, and record them in the config.

    `lora_rank=None` merges adapters into the weights. If this fails, nothing has changed.
    """
    wire(nlp)
    _apply(_own_engines(nlp, component), settings)
    inline_variables(nlp, component)
    for _, block in our_blocks(nlp.get_pipe_config(component), "Transformer"):
        block.update(settings)


def configure_components(
    components: Mapping[str, Mapping[str, Any]], nlp: Language, step: object = None
) -> Language:
    """The work of `configure.v1`. spaCy passes `step` only to a `before_update` callback."""
    if step is not None:
        raise ListenersError(
            "spacy-listeners.configure.v1 runs once, before training. Move it from "
            "[training.before_update] to [initialize.after_init]. To unfreeze at a step, use "
            "spacy-listeners.unfreeze.v1."
        )
    listeners = [name for name in components if listening(get_component(nlp, name))]
    for name in listeners:  # Copy first, so that no copy inherits the shared encoder's changes.
        replace_listeners(nlp, name, **components[name])
    for name, settings in components.items():
        if name not in listeners:
            configure(nlp, name, **settings)
    return nlp


def _unfreeze(steps: Mapping[str, int], nlp: Language, info: Mapping[str, Any]) -> None:
    """The work of `unfreeze.v1`. The config isn't edited, so that it says how training starts."""
    for name, step in steps.items():
        engines = _own_engines(nlp, name)
        if name in nlp.config["training"].get("frozen_components", []):
            raise ListenersError(
                f"{name!r} is in `frozen_components`, so spaCy never updates it. Take it out, and "
                "freeze it with `frozen` or `frozen_layers` in its model block."
            )
        frozen = [e for e in engines if e.settings.frozen or e.settings.frozen_layers is not None]
        if info["step"] >= step:
            _apply(frozen, {"frozen": False, "frozen_layers": None})
        elif not frozen:
            raise ListenersError(
                f"{name!r} is to be unfrozen at step {step}, but it isn't frozen. Set `frozen` or "
                "`frozen_layers` for its encoder."
            )


def _own_engines(nlp: Language, component: str) -> list[Engine]:
    engines = engines_in(get_component(nlp, component))
    if not engines:
        raise ListenersError(
            f"{component!r} has no encoder of its own. Name the shared encoder, or give the "
            "component a copy with `replace_listeners`."
        )
    return engines


def _apply(engines: list[Engine], settings: Mapping[str, Any]) -> None:
    changes = [engine.prepare_change(settings) for engine in engines]
    for commit in changes:
        commit()


def make_configure(*, components: dict[str, dict[str, Any]]) -> Callable:
    """For `[initialize.after_init]`: set encoders' settings, by component name.

    The callback reaches sourced components, whose blocks a config cannot edit. A head that still
    listens gets its own copy of the encoder, with these settings.
    """
    return partial(configure_components, components)


def make_unfreeze(*, steps: dict[str, int]) -> Callable:
    """For `[training.before_update]`: lift `frozen` and `frozen_layers`, by component and step."""
    for name, step in steps.items():
        check_int(f"steps.{name}", step, 0, 10**12)
    return partial(_unfreeze, steps)
