"""An engine's weights, tokenizer and state id in their stored form: see docs/formats.md."""

import copyreg
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..encoder.config import EncoderConfig
from ..encoder.pieces.splitter import Splitter, get_splitter
from ..encoder.weights import storage
from ..encoder.weights.quantized import is_quantized, quantize
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from .finite import check_weights

TENSORS_FILE = "tensors.safetensors"
"""The file in a compacted pipeline that holds the tensors of all its encoders."""


class Contents(NamedTuple):
    """What an encoder saves. Its settings are not here, so the config always wins."""

    config: EncoderConfig
    weights: Mapping[str, Weight]
    splitter: Splitter
    state_id: str
    rounded_from: Mapping[str, str] = {}
    """For each int8 matrix, the key of the fp32 one that it was made from."""


@dataclass
class Base:
    """Tensors and tokenizers that a saved encoder names by their keys, and does not hold."""

    weights: dict[str, Weight] = field(default_factory=dict)
    scales: dict[str, Weight] = field(default_factory=dict)
    """The scales of each int8 matrix that is listed under the key of its fp32 original."""
    splitters: dict[str, Splitter] = field(default_factory=dict)

    @classmethod
    def of(cls, encoders: Iterable[Contents]) -> "Base":
        base = cls()
        for each in encoders:
            base.weights.update((weight.key, weight) for weight in each.weights.values())
            base.splitters[each.splitter.digest] = each.splitter
        return base

    def add_stand_ins(self, encoder: Contents) -> None:
        """List the encoder's int8 matrices under the keys of their fp32 originals too."""
        for name, key in encoder.rounded_from.items():
            self.weights[key] = encoder.weights[name]
            self.scales[key] = encoder.weights[_scales_of(name)]

    def to_chunks(self) -> list[storage.Chunk]:
        tokenizers = {digest: splitter.json for digest, splitter in self.splitters.items()}
        return storage.to_chunks({"tokenizers": json.dumps(tokenizers)}, self.weights)

    @classmethod
    def from_file(cls, path: Path) -> "Base":
        metadata, weights = storage.read_file(path)
        splitters = map(get_splitter, json.loads(metadata["tokenizers"]).values())
        return cls(weights, splitters={each.digest: each for each in splitters})


# Thinc passes a shim nothing but its own bytes, so the base is passed in this variable.
_BASE: ContextVar[Base | Path | None] = ContextVar("base", default=None)


@contextmanager
def relative_to(base: Base | Path) -> Iterator[None]:
    """Within this block, saving leaves out what the base has, and loading finds it there.

    `base` may be the path of a base's file, which is opened only if an encoder refers to it.
    """
    token = _BASE.set(base)
    try:
        yield
    finally:
        _BASE.reset(token)


def to_chunks(contents: Contents | None) -> list[storage.Chunk]:
    """The bytes of an encoder's file. `None` stands for an encoder that isn't initialized."""
    if contents is None:
        return storage.to_chunks({}, {})
    config, weights, splitter, state_id, rounded_from = contents
    check_weights(weights)
    sizes = json.dumps(asdict(config))
    metadata = {"config": sizes, "tokenizer": splitter.json, "lineage": state_id}
    added = {"rounded_from": json.dumps(rounded_from)} if is_quantized(weights) else {}
    if isinstance(base := _BASE.get(), Base):
        in_base = {name: w.key for name, w in weights.items() if w.key in base.weights}
        added["in_base"] = json.dumps(in_base)
        weights = {name: weight for name, weight in weights.items() if name not in in_base}
        if splitter.digest in base.splitters:
            added["tokenizer_in_base"] = splitter.digest
            del metadata["tokenizer"]
    return storage.to_chunks(metadata | added, weights)


def from_chunks(chunks: list[bytes]) -> Contents | None:
    return _parse(*storage.from_chunks(chunks, "A component's saved encoder"))


def from_file(path: Path) -> Contents | None:
    return _parse(*storage.read_file(path))


def in_int8(contents: Contents) -> Contents:
    """The encoder in its stored int8 form."""
    weights = quantize(contents.weights, contents.config)
    rounded = {n: w.key for n, w in contents.weights.items() if weights[n] is not w}
    return contents._replace(
        weights={name: weight.deduplicated() for name, weight in weights.items()},
        rounded_from={**contents.rounded_from, **rounded},
    )


def _parse(metadata: dict[str, str], own: dict[str, Weight]) -> Contents | None:
    if "config" not in metadata:
        return None
    base = _loaded_base() if "in_base" in metadata else Base()
    in_base = json.loads(metadata.get("in_base", "{}"))
    digest = metadata.get("tokenizer_in_base")
    if set(in_base.values()) - base.weights.keys() or digest not in (None, *base.splitters):
        raise ListenersError(
            f"The encoder's weights are in the {TENSORS_FILE} of a compacted pipeline, and that "
            "file was not found or belongs to another. Load the whole folder with `spacy.load`, "
            "which can exclude components, or restore the file from a good copy."
        )
    stand_ins = {name: key for name, key in in_base.items() if key in base.scales}
    weights = {name: base.weights[key] for name, key in in_base.items()} | own
    weights.update((_scales_of(name), base.scales[key]) for name, key in stand_ins.items())
    contents = Contents(
        EncoderConfig(**json.loads(metadata["config"])),
        weights,
        base.splitters[digest] if digest else get_splitter(metadata["tokenizer"]),
        metadata["lineage"],
        json.loads(metadata.get("rounded_from", "{}")) | stand_ins,
    )
    return in_int8(contents) if stand_ins else contents


def _loaded_base() -> Base:
    base = _BASE.get()
    if isinstance(base, Path):
        _BASE.set(base := Base.from_file(base))
    return base or Base()


def _scales_of(name: str) -> str:
    return name.removesuffix("weight") + "scales"


def _unpickled(array: Any) -> Weight:
    return Weight(array).deduplicated()


copyreg.pickle(Weight, lambda weight: (_unpickled, (weight.array,)))
