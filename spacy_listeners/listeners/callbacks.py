"""The registered callbacks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import check_int
from .configure import configure_components, unfreeze_components


def make_configure(*, components: dict[str, dict[str, Any]]) -> Callable:
    """For `[initialize.after_init]`: set encoders' settings, by component name.

    It reaches sourced components, whose blocks a config cannot edit. A head that still listens
    gets its own copy of the encoder, with these settings.
    """
    return partial(configure_components, components)


def make_unfreeze(*, steps: dict[str, int]) -> Callable:
    """For `[training.before_update]`: lift `frozen` and `frozen_layers`, by component and step."""
    for name, step in steps.items():
        check_int(f"steps.{name}", step, 0, 10**12)
    return partial(unfreeze_components, steps)
