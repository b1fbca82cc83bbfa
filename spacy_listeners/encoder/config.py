"""The shape of an encoder."""

import json
from dataclasses import dataclass, replace
from typing import Any

from ..compat.forks import cached_property
from ..errors import ListenersError, check_int, check_number

MAX_SIZES = {
    "width": 16_384,
    "embedding_width": 16_384,
    "intermediate_width": 65_536,
    "n_layers": 256,
    "n_groups": 256,
    "n_heads": 256,
    "n_pieces": 4_000_000,
    "n_positions": 1_000_000,
}
MAX_PARAMETERS = 16e9


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The sizes and constants that build an encoder's network. They are saved with the weights."""

    family: str
    backend: str = "packed"
    """A built-in family runs "packed". Other families run "padded" or "unpadded" in batches."""
    hf_json: str
    """The Hugging Face `config.json`, for what only one family needs, and for export."""
    width: int
    embedding_width: int
    intermediate_width: int
    n_layers: int
    n_groups: int
    """Distinct sets of layer weights: fewer than `n_layers` where layers share them."""
    n_heads: int
    n_pieces: int
    n_positions: int
    n_types: int = 0
    first_position: int = 0
    activation: str = "gelu"
    layer_norm_eps: float = 1e-12
    dropout: float = 0.0
    attention_dropout: float = 0.0
    has_cues: bool = False
    """Whether it has embeddings for capitals and whitespace: see `pieces/cues.py`."""

    def __post_init__(self) -> None:
        for name, limit in MAX_SIZES.items():
            check_int(name, getattr(self, name), 1, limit)
        check_int("n_types", self.n_types, 0, 1024)
        check_int("first_position", self.first_position, 0, self.n_positions - 1)
        for name in ("layer_norm_eps", "dropout", "attention_dropout"):
            check_number(name, getattr(self, name), 0, 1)
        for whole, part in (("width", "n_heads"), ("n_layers", "n_groups")):
            if getattr(self, whole) % getattr(self, part):
                raise ListenersError(
                    f"`{whole}` ({getattr(self, whole)}) must be a multiple of "
                    f"`{part}` ({getattr(self, part)})."
                )
        layer = self.width * (4 * self.width + 2 * self.intermediate_width)
        total = self.n_groups * layer + self.embedding_width * (self.n_pieces + self.n_positions)
        if total > MAX_PARAMETERS:
            raise ListenersError(
                f"These sizes make an encoder of {total / 1e9:.0f} billion parameters, and the "
                f"limit is {MAX_PARAMETERS / 1e9:.0f} billion. Check them."
            )

    def with_dropout(self, rate: float) -> "EncoderConfig":
        """A copy with one rate for all dropout, also under keys that only one family has."""
        hf = self.hf | {key: rate for key in self.hf if key.endswith("_dropout")}
        return replace(self, dropout=rate, attention_dropout=rate, hf_json=json.dumps(hf))

    @cached_property
    def hf(self) -> dict[str, Any]:
        return json.loads(self.hf_json)

    @property
    def max_window(self) -> int:
        return self.n_positions - self.first_position

    def heights_of(self, name: str) -> range:
        """The heights that a weight helps to compute: 0 for the embeddings, `k` for layer `k`."""
        number = next(filter(str.isdigit, name.split(".")), None)
        if number is None:
            return range(1)
        per_group = self.n_layers // self.n_groups
        return range(int(number) * per_group + 1, (int(number) + 1) * per_group + 1)
