"""An encoder's state, behind Thinc's interface for stepping, copying and saving."""

import json
import traceback
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import spacy
import torch
from thinc.api import Shim, get_torch_default_device, xp2torch
from torch import Tensor

from ..encoder import storage
from ..encoder.config import EncoderConfig
from ..encoder.encoder import Encoder
from ..encoder.network import shapes
from ..errors import ListenersError
from ..pieces.splitter import Splitter
from ..pieces.windows import Windower
from .optimizer import step
from .output import View
from .settings import Settings
from .store import Store

PARTS = {"backend": "packed", "splitter": "whole-text", "windower": "pieces"}
"""The kinds of part that a saved encoder is made of."""
MAX_MSGPACK_BYTES = 2**32 - 2**20


@dataclass(frozen=True)
class Loaded:
    encoder: Encoder
    splitter: Splitter
    windower: Windower
    lineage: str
    """Given at initialization and kept by copies, so a head can recognize its encoder."""


class EncoderShim(Shim):
    def __init__(self, settings: Settings) -> None:
        super().__init__(None)
        self.settings = settings
        self.device = get_torch_default_device()
        self.readers: WeakKeyDictionary[Hashable, View] = WeakKeyDictionary()
        self.store = Store()
        self.batch: Any = None
        """The open training batch. It may owe the weights a step, so `settle` before using them."""
        self._loaded: Loaded | None = None

    @property
    def loaded(self) -> Loaded:
        if self._loaded is None:
            raise ListenersError(
                "The encoder has no weights yet. Call `nlp.initialize()`, or load a saved pipeline."
            )
        return self._loaded

    @property
    def lineage(self) -> str | None:
        return self._loaded.lineage if self._loaded else None

    def initialize(self) -> None:
        """Read the checkpoint, unless there are weights already."""
        if self._loaded is None:
            self._load(*self.settings.origin.read(), uuid.uuid4().hex)

    def _load(
        self, config: EncoderConfig, tensors: dict[str, Tensor], splitter: Splitter, lineage: str
    ) -> None:
        settings = self.settings
        settings.origin.check(config)
        if splitter.n_pieces > config.n_pieces:
            raise ListenersError(
                f"The tokenizer has {splitter.n_pieces} pieces, but the weights have embeddings "
                f"for {config.n_pieces}. Use the tokenizer that belongs to these weights."
            )
        windower = settings.make_windower(config, splitter)
        encoder = Encoder(
            config,
            tensors,
            precision=settings.precision,
            dropout=settings.dropout,
            device=self.device,
        )
        self.settle()
        self._loaded = Loaded(encoder, splitter, windower, lineage)
        self.store = Store()

    def _load_from(self, other: "EncoderShim") -> None:
        other.settle()
        if loaded := other._loaded:
            encoder = loaded.encoder
            self._load(encoder.config, encoder.tensors(), loaded.splitter, loaded.lineage)

    def settle(self) -> None:
        if self.batch is not None:
            self.batch.close()

    def finish_update(self, optimizer: Any) -> None:
        """Step the weights that have a gradient. The others stay as they are, even under decay."""
        encoder = self.loaded.encoder
        for name, parameter in encoder.parameters.items():
            if parameter.grad is not None:
                self.store = Store()
                gradient, parameter.grad = parameter.grad.to_dense(), None
                step(optimizer, (self.id, name), encoder.writable(name), gradient)

    @contextmanager
    def use_params(self, params: dict) -> Iterator[None]:
        self.settle()
        encoder = self.loaded.encoder
        swapped = {
            name: xp2torch(params[self.id, name], device=self.device).clone()
            for name in encoder.parameters
            if (self.id, name) in params
        }
        original = encoder.tensors()
        encoder.assign(swapped)
        self.store = Store()
        try:
            yield
        finally:
            encoder.assign({name: original[name] for name in swapped})
            self.store = Store()

    def to_device(self, device_type: str, device_id: int) -> None:
        self.device = torch.device("cpu" if device_type == "cpu" else f"cuda:{device_id}")
        self._load_from(self)

    def __deepcopy__(self, memo: dict) -> "EncoderShim":
        """A copy has an id of its own, hence its own optimizer state, and no gradients."""
        copied = EncoderShim(self.settings)
        copied.device = self.device
        copied._load_from(self)
        return copied

    def __reduce__(self) -> tuple:
        return EncoderShim, (self.settings,), [bytes(chunk) for chunk in self.to_bytes()]

    def __setstate__(self, chunks: list[bytes]) -> None:
        self.from_bytes(chunks)

    def to_bytes(self) -> list[storage.Chunk]:
        """Thinc packs this with msgpack, which caps each value at 4 GiB: hence a list."""
        self.settle()
        if self._loaded is None:
            return storage.to_chunks({}, {})
        encoder = self._loaded.encoder
        metadata = {
            "config": json.dumps(asdict(encoder.config)),
            "parts": json.dumps(PARTS),
            "tokenizer": self._loaded.splitter.json,
            "lineage": self._loaded.lineage,
        }
        chunks = storage.to_chunks(metadata, encoder.tensors())
        if sum(map(len, chunks)) > MAX_MSGPACK_BYTES and _in_spacys_to_bytes():
            raise ListenersError(
                "An encoder's weights are over 4 GiB, which is the most that spaCy's `to_bytes` "
                "can hold for one component. Use `to_disk`."
            )
        return chunks

    def from_bytes(self, data: list[bytes]) -> "EncoderShim":
        return self._restore(*storage.from_chunks(data, "A component's saved encoder"))

    def to_disk(self, path: str | Path) -> None:
        storage.write_file(Path(path), self.to_bytes())

    def from_disk(self, path: str | Path) -> "EncoderShim":
        return self._restore(*storage.read_file(Path(path)))

    def _restore(self, metadata: dict[str, str], tensors: dict[str, Tensor]) -> "EncoderShim":
        if not tensors:  # It was saved before initialization.
            return self
        if json.loads(metadata["parts"]) != PARTS:
            raise ListenersError(
                f"The saved encoder is made of parts that this spacy-listeners doesn't have: "
                f"{metadata['parts']}. Upgrade spacy-listeners."
            )
        config = EncoderConfig(**json.loads(metadata["config"]))
        if shapes(config) != {name: tuple(tensor.shape) for name, tensor in tensors.items()}:
            raise ListenersError(
                "The saved encoder's weights don't have the sizes that it claims. "
                "Restore it from a good copy."
            )
        self._load(config, tensors, Splitter(metadata["tokenizer"]), metadata["lineage"])
        return self


def _in_spacys_to_bytes() -> bool:
    """A head calls `Model.to_bytes` for either kind of saving, so only the stack can tell."""
    code = spacy.util.to_bytes.__code__
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(None))
