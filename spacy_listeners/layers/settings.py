"""What an encoder's config block says. None of it is saved with the weights: the config wins."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

from torch import Tensor

from ..encoder.checkpoint import Checkpoint
from ..encoder.config import MAX_SIZES, EncoderConfig
from ..encoder.families import get_family
from ..encoder.network import random_tensors
from ..encoder.options import Options
from ..errors import ListenersError, check_int
from ..pieces.loading import read_tokenizer
from ..pieces.splitter import Splitter, get_splitter
from ..pieces.windows import Windower
from .output import TOKEN_VECTORS, View

DEFAULT_WINDOW = 256
MAX_WINDOW = 16_384
MAX_PIECE_BUDGET = 262_144

Parts = tuple[EncoderConfig, dict[str, Tensor], Splitter]


class Origin(Protocol):
    """Where an encoder's first weights come from."""

    def read(self) -> Parts: ...

    def check(self, config: EncoderConfig) -> None:
        """Refuse weights that contradict the config block."""


@dataclass(frozen=True)
class Pretrained:
    name: str
    revision: str | None

    def read(self) -> Parts:
        checkpoint = Checkpoint(self.name, self.revision)
        config = checkpoint.read_config()
        return config, checkpoint.read_tensors(config), get_splitter(read_tokenizer(checkpoint))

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
            checkpoint = Checkpoint(self.weights)
            config = checkpoint.read_config()
            self.check(config)
            return config, checkpoint.read_tensors(config), splitter
        hf = {
            "hidden_size": self.sizes["width"],
            "intermediate_size": 4 * self.sizes["width"],
            "num_hidden_layers": self.sizes["n_layers"],
            "num_attention_heads": self.sizes["n_heads"],
            "vocab_size": splitter.n_pieces,
        }
        values = get_family(self.family).read_config(hf)
        values.update(self.sizes)
        config = EncoderConfig(family=self.family, **values)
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
    window: int | None
    overlap: int | None
    piece_budget: int
    view: View = TOKEN_VECTORS
    """What the encoder's owner reads: a shared encoder's component, or a wrapper."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
        window = self.window or min(DEFAULT_WINDOW, config.max_window)
        if not 3 <= window <= config.max_window:
            raise ListenersError(
                f"`window` is {window}, but the model has positions for {config.max_window} "
                f"pieces. Write a window of at most {config.max_window}, or leave it out: "
                "longer documents are cut into several windows."
            )
        overlap = window // 8 if self.overlap is None else self.overlap
        if overlap > (limit := (window - 2) * 3 // 4):
            raise ListenersError(
                f"`overlap` is {overlap}. With a window of {window} pieces, write at most {limit}."
            )
        return Windower(window, overlap, splitter.start_id, splitter.end_id)


SETTING_NAMES = [field.name for field in fields(Settings) if field.name not in ("origin", "view")]
