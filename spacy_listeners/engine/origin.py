"""Where an encoder's first weights and its tokenizer come from."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ..encoder.checkpoint import Checkpoint
from ..encoder.config import MAX_SIZES, EncoderConfig
from ..encoder.families import FAMILIES, get_family, make_config
from ..encoder.other_families import convert_tokenizer
from ..encoder.runtimes.networks import random_tensors
from ..errors import ListenersError, check_int
from ..pieces.loading import read_tokenizer
from ..pieces.splitter import Splitter, get_splitter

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
