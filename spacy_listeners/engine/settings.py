"""What an encoder's config block says. None of it is saved with the weights: the config wins."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from thinc.api import get_current_ops, get_torch_default_device

from ..compat.extras import has_torch
from ..encoder.config import EncoderConfig
from ..encoder.options import Options
from ..encoder.pieces.splitter import Splitter
from ..encoder.pieces.windows import (
    PerSpanWindower,
    PerTokenWindower,
    PromptedWindower,
    RawTextWindower,
    Windower,
)
from ..errors import ListenersError, check_int
from .origin import Origin
from .output import TOKEN_VECTORS, View

WINDOWERS = {
    "whole-text": Windower,
    "raw-text": RawTextWindower,
    "per-token": PerTokenWindower,
    "per-span": PerSpanWindower,
}
MAX_WINDOW = 16_384
MAX_PIECE_BUDGET = 262_144


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    origin: Origin
    pieces: str
    prompt: str | None = None
    window: int | None
    overlap: int | None
    piece_budget: int
    view: View = TOKEN_VECTORS
    """The view that the encoder's owner reads. That is its component, a wrapper, or a link."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pieces not in WINDOWERS:
            raise ListenersError(
                f"`pieces` is {self.pieces!r}. Write one of: {', '.join(WINDOWERS)}."
            )
        check_int("piece_budget", self.piece_budget, 1, MAX_PIECE_BUDGET)
        if self.window is not None:
            check_int("window", self.window, 3, MAX_WINDOW)
        if self.overlap is not None:
            check_int("overlap", self.overlap, 0, MAX_WINDOW)

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        if unknown := changes.keys() - set(SETTING_NAMES):
            raise ListenersError(
                f"An encoder has no setting {min(unknown)!r} that can be changed. "
                f"It has: {', '.join(SETTING_NAMES)}."
            )
        return replace(self, **changes)

    def make_windower(self, config: EncoderConfig, splitter: Splitter) -> Windower:
        kind = WINDOWERS[self.pieces]
        windower = kind.create(splitter, self.window, self.overlap, config.max_window)
        if config.has_cues:
            if kind is not Windower:
                raise ListenersError('An encoder with `cues` needs pieces = "whole-text". Set it.')
            windower = replace(windower, has_cues=True)
        return PromptedWindower.of(windower, self.prompt) if self.prompt else windower


SETTING_NAMES = [field.name for field in fields(Settings) if field.name not in ("origin", "view")]


def current_device() -> str:
    """The torch device for Thinc's current ops. Those for Apple's GPUs claim to be on a CPU."""
    name = get_current_ops().name
    if name != "numpy" and not has_torch():
        return "cpu"
    return (
        str(get_torch_default_device()) if name == "cupy" else "mps:0" if name == "mps" else "cpu"
    )


def device_named(device_type: str, device_id: int) -> str:
    """The device that Thinc means when it moves a model to its "cpu" or a "gpu"."""
    if device_type == "cpu":
        return "cpu"
    return "mps:0" if get_current_ops().name == "mps" else f"cuda:{device_id}"
