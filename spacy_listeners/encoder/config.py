"""The shape of an encoder."""

from dataclasses import dataclass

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
    "n_types": 1_024,
}
MAX_PARAMETERS = 16e9


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """All that is needed to build the network. It is saved with the weights."""

    family: str
    width: int
    embedding_width: int
    intermediate_width: int
    n_layers: int
    n_groups: int
    """Distinct sets of layer weights: fewer than `n_layers` where layers share them."""
    n_heads: int
    n_pieces: int
    n_positions: int
    n_types: int
    first_position: int
    activation: str
    layer_norm_eps: float
    dropout: float
    attention_dropout: float

    def __post_init__(self) -> None:
        for name, limit in MAX_SIZES.items():
            check_int(name, getattr(self, name), 1, limit)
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
                f"limit is {MAX_PARAMETERS / 1e9:.0f} billion. Check them: {self}"
            )

    @property
    def max_window(self) -> int:
        return self.n_positions - self.first_position
