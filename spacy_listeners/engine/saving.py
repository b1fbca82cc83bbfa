"""An engine's weights, tokenizer and state id in their stored form: see docs/formats.md."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from ..encoder.config import EncoderConfig
from ..encoder.weights import storage
from ..encoder.weights.lora import rank_of
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from ..pieces.splitter import Splitter, get_splitter
from .finite import check_weights


class Contents(NamedTuple):
    """What an encoder saves. Its settings are not here, so the config always wins."""

    config: EncoderConfig
    weights: Mapping[str, Weight]
    splitter: Splitter
    state: str


def to_chunks(contents: Contents | None) -> list[storage.Chunk]:
    """`None` stands for an encoder that has not been initialized."""
    if contents is None:
        return storage.to_chunks({}, {})
    check_weights(contents.weights)
    metadata = {
        "config": json.dumps(asdict(contents.config)),
        "tokenizer": contents.splitter.json,
        "lineage": contents.state,
    }
    return storage.to_chunks(metadata, contents.weights)


def from_chunks(chunks: list[bytes]) -> Contents | None:
    return _parse(*storage.from_chunks(chunks, "A component's saved encoder"))


def from_file(path: Path) -> Contents | None:
    return _parse(*storage.read_file(path))


def _parse(metadata: dict[str, str], weights: dict[str, Weight]) -> Contents | None:
    from ..encoder.runtimes.networks import shapes

    if not weights:
        return None
    config = EncoderConfig(**json.loads(metadata["config"]))
    if {name: weight.shape for name, weight in weights.items()} != shapes(config, rank_of(weights)):
        raise ListenersError(
            "The saved encoder's weights don't have the sizes that it claims. "
            "Restore it from a good copy."
        )
    return Contents(config, weights, get_splitter(metadata["tokenizer"]), metadata["lineage"])
