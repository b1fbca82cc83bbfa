"""Where an encoder's first weights and its tokenizer come from.

An origin is read at initialization only: a saved pipeline holds its own weights and tokenizer.
Modules that need torch are therefore imported inside `read`, which loading never calls.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy

from ..encoder.config import MAX_SIZES, EncoderConfig
from ..encoder.pieces.cues import N_CUES
from ..encoder.pieces.splitter import Splitter
from ..encoder.pieces.windows import Tokens
from ..errors import ListenersError, check_flag, check_int

Parts = tuple[EncoderConfig, dict[str, Any], Splitter]
"""All that an encoder starts from: its sizes, its weights by name, and its tokenizer."""


@dataclass(frozen=True)
class Pretrained:
    """`PretrainedTransformer.v1`: everything comes from one checkpoint."""

    name: str | None
    revision: str | None
    tokenizer_settings: Mapping[str, Any] | None = None
    trim_to: int | None = None
    n_layers: int | None = None
    cues: bool = False

    def __post_init__(self) -> None:
        check_flag("cues", self.cues)
        if self.n_layers is not None:
            check_int("n_layers", self.n_layers, 1, MAX_SIZES["n_layers"])
        if self.trim_to is not None:
            check_int("trim_to", self.trim_to, 1, MAX_SIZES["n_pieces"])

    def read(self, texts: Iterable[Tokens] = ()) -> Parts:
        from ..encoder.checkpoint import Checkpoint
        from ..encoder.pieces.loading import read_splitter
        from ..encoder.pieces.trimming import trim_vocabulary

        if self.name is None:
            raise ListenersError(
                "The encoder's `name` is null, as in an imported or distilled pipeline, so there "
                "is no checkpoint to start from. Name one, or `source` the trained component."
            )
        checkpoint = Checkpoint(self.name, self.revision)
        checkpoint.check()
        splitter = read_splitter(checkpoint, self.tokenizer_settings)  # First, to fail early.
        parts = *checkpoint.read(), splitter
        checkpoint.warn_of_head()
        if self.n_layers:
            parts = with_layers(parts, self.n_layers)
        if self.cues:
            parts = with_cues(parts)
        return trim_vocabulary(*parts, texts, self.trim_to) if self.trim_to else parts

    def check(self, config: EncoderConfig) -> None:
        """This block states no sizes that the weights could contradict."""


@dataclass(frozen=True)
class Explicit:
    """`Transformer.v1`: stated sizes, with random weights or those of a checkpoint that fits."""

    family: str
    sizes: dict[str, int]
    """The fields of `EncoderConfig` that the block states."""
    tokenizer: str
    weights: str | None
    tokenizer_settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, size in self.sizes.items():
            check_int(name, size, 1, MAX_SIZES[name])

    def read(self, texts: Iterable[Tokens] = ()) -> Parts:
        from ..encoder.checkpoint import Checkpoint
        from ..encoder.families import get_family, make_config
        from ..encoder.pieces.loading import read_splitter
        from ..encoder.runtimes.networks import random_tensors

        get_family(self.family)  # This raises an error for an unknown family.
        splitter = read_splitter(Checkpoint(self.tokenizer), self.tokenizer_settings)
        if self.weights is not None:
            checkpoint = Checkpoint(self.weights)
            parts = *checkpoint.read(), splitter
            checkpoint.warn_of_head()
            return parts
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


Origin = Pretrained | Explicit


def with_cues(parts: Parts) -> Parts:
    """Add embeddings for cues. They start at zero, so the output is at first the checkpoint's."""
    config, tensors, splitter = parts
    if config.backend != "packed":
        raise ListenersError(f"The family {config.family!r} takes no cues. Write cues = false.")
    zeros = numpy.zeros((N_CUES, config.embedding_width), numpy.float32)
    tensors = tensors | {"embeddings.cue_embeddings.weight": zeros}
    return replace(config, has_cues=True), tensors, splitter


def with_layers(parts: Parts, n_kept: int) -> Parts:
    """Keep the lowest `n_kept` layers. Unlike upper layers, these still get their usual input."""
    from ..encoder.families import FAMILIES

    config, tensors, splitter = parts
    if n_kept == config.n_layers:
        return parts
    if not 1 <= n_kept < config.n_layers:
        raise ListenersError(
            f"The encoder cannot keep {n_kept} layers. Write a number from 1 to {config.n_layers}."
        )
    family = FAMILIES.get(config.family)
    is_uniform = config.family != "modernbert" and config.n_groups == config.n_layers
    if not family or not is_uniform or config.backend != "packed":
        raise ListenersError(
            f"The layers of the family {config.family!r} cannot be taken apart. Name a smaller "
            f"checkpoint, or keep all {config.n_layers} layers."
        )
    kept = {name: t for name, t in tensors.items() if config.heights_of(name)[0] <= n_kept}
    hf = json.dumps(config.hf | {family.keys["n_layers"]: n_kept})
    return replace(config, n_layers=n_kept, n_groups=n_kept, hf_json=hf), kept, splitter
