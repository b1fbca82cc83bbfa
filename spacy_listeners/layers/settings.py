"""What an encoder's config block says. None of it is saved with the weights: the config wins."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

from torch import Tensor

from ..encoder.backends import random_tensors
from ..encoder.checkpoint import Checkpoint
from ..encoder.config import MAX_SIZES, EncoderConfig
from ..encoder.families import FAMILIES, get_family, make_config
from ..encoder.options import Options
from ..encoder.padded import convert_tokenizer
from ..errors import ListenersError, check_int
from ..pieces.imported import PerSpanWindower, PerTokenWindower
from ..pieces.loading import read_tokenizer
from ..pieces.splitter import Splitter, get_splitter
from ..pieces.windows import Windower
from .output import TOKEN_VECTORS, View

WINDOWERS = {"whole-text": Windower, "per-token": PerTokenWindower, "per-span": PerSpanWindower}
MAX_WINDOW = 16_384
MAX_PIECE_BUDGET = 262_144

Parts = tuple[EncoderConfig, dict[str, Tensor], Splitter]


class Origin(Protocol):
    """Where an encoder's first weights come from."""

    def read(self) -> Parts: ...

    def check(self, config: EncoderConfig) -> None:
        """Refuse weights that contradict the config block."""


def read_splitter(checkpoint: Checkpoint, family: str) -> Splitter:
    if family in FAMILIES or checkpoint.find("tokenizer.json"):
        return get_splitter(read_tokenizer(checkpoint))
    return get_splitter(convert_tokenizer(family, checkpoint.location, checkpoint.revision))


@dataclass(frozen=True)
class Pretrained:
    name: str | None
    revision: str | None

    def read(self) -> Parts:
        if self.name is None:
            raise ListenersError(
                "The encoder's `name` is null, as in an imported pipeline, so there is no "
                "checkpoint to start from. Name one, or `source` the trained component."
            )
        checkpoint = Checkpoint(self.name, self.revision)
        config, tensors = checkpoint.read()
        return config, tensors, read_splitter(checkpoint, config.family)

    def check(self, config: EncoderConfig) -> None:
        pass


@dataclass(frozen=True)
class Explicit:
    family: str
    sizes: dict[str, int]
    """The fields of `EncoderConfig` that the block states."""
    tokenizer: str
    weights: str | None

    def __post_init__(self) -> None:
        get_family(self.family)
        for name, size in self.sizes.items():
            check_int(name, size, 1, MAX_SIZES[name])

    def read(self) -> Parts:
        splitter = get_splitter(read_tokenizer(Checkpoint(self.tokenizer)))
        if self.weights is not None:
            return *Checkpoint(self.weights).read(), splitter
        sizes = {"intermediate_width": 4 * self.sizes["width"], **self.sizes}
        config = make_config(self.family, n_pieces=splitter.n_pieces, **sizes)
        return config, random_tensors(config), splitter

    def check(self, config: EncoderConfig) -> None:
        for name, stated in {"family": self.family, **self.sizes}.items():
            found = getattr(config, name)
            if found != stated:
                raise ListenersError(
                    f"The config says {name} = {stated!r}, but the weights have {name} = "
                    f"{found!r}. Correct the config, or name other weights."
                )


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    origin: Origin
    pieces: str
    window: int | None
    overlap: int | None
    piece_budget: int
    view: View = TOKEN_VECTORS
    """What the encoder's owner reads: a shared encoder's component, or a wrapper."""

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
        return WINDOWERS[self.pieces].create(splitter, self.window, self.overlap, config.max_window)


SETTING_NAMES = [field.name for field in fields(Settings) if field.name not in ("origin", "view")]
