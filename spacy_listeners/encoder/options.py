"""The settings for how an encoder runs and learns. They are not saved with its weights."""

from dataclasses import dataclass

from ..errors import ListenersError, check_flag, check_int, check_number
from .config import MAX_SIZES, EncoderConfig
from .devices import PRECISIONS

MAX_LORA_RANK = 1024
CUE_RATE = 5
"""Cues' embeddings start at zero, so they learn this much faster than those of pieces."""


@dataclass(frozen=True, kw_only=True)
class Options:
    precision: str = "auto"
    dropout: float | None = None
    piece_dropout: float = 0.0
    frozen: bool = False
    frozen_layers: int | None = None
    learn_rate_factor: float = 1.0
    frozen_dropout: bool = False
    layer_decay: float = 1.0
    lora_rank: int | None = None
    gradient_checkpointing: bool = False

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ListenersError(
                f"`precision` is {self.precision!r}. Write one of: {', '.join(PRECISIONS)}."
            )
        check_flag("frozen", self.frozen)
        check_flag("frozen_dropout", self.frozen_dropout)
        check_flag("gradient_checkpointing", self.gradient_checkpointing)
        check_number("learn_rate_factor", self.learn_rate_factor, 0, 1e6)
        check_number("layer_decay", self.layer_decay, 0, 1)
        check_number("piece_dropout", self.piece_dropout, 0, 0.99)
        if self.dropout is not None:
            check_number("dropout", self.dropout, 0, 0.99)
        if self.frozen_layers is not None:
            check_int("frozen_layers", self.frozen_layers, 0, MAX_SIZES["n_layers"])
        if self.lora_rank is not None:
            check_int("lora_rank", self.lora_rank, 1, MAX_LORA_RANK)

    def rates(self, config: EncoderConfig, names: list[str]) -> dict[str, float]:
        """The weights that learn, each with its factor on the optimizer's rate."""
        per_group = config.n_layers // config.n_groups
        if (self.frozen_layers or 0) not in range(0, config.n_layers + 1, per_group):
            shared = f" that share their weights in groups of {per_group}" if per_group > 1 else ""
            raise ListenersError(
                f"`frozen_layers` is {self.frozen_layers}, and the model has {config.n_layers} "
                f"layers{shared}. Write one of {list(range(0, config.n_layers + 1, per_group))}."
            )
        lowest = 0 if self.frozen_layers is None else self.frozen_layers + 1
        heights = {name: config.heights_of(name)[-1] for name in names}
        if (lowest or self.layer_decay != 1) and max(heights.values()) != config.n_layers:
            raise ListenersError(
                f"The weights of the family {config.family!r} are not numbered by layer. "
                "Leave out `frozen_layers` and `layer_decay`."
            )
        rates = {}
        for name, height in heights.items():
            rate = self.learn_rate_factor * self.layer_decay ** (config.n_layers - height)
            rate *= CUE_RATE if "cue_embeddings" in name else 1
            is_base = self.lora_rank is not None and ".lora_" not in name
            if rate and height >= lowest and not is_base and not self.frozen:
                rates[name] = rate
        return rates
