"""An encoder's state, behind Thinc's interface for stepping, copying and saving."""

import json
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import spacy
import torch
from thinc.api import Shim, get_torch_default_device, xp2torch

from ..compat.stack import is_within
from ..encoder.config import EncoderConfig
from ..encoder.runtimes.backends import shapes
from ..encoder.runtimes.encoder import Encoder
from ..encoder.weights import storage
from ..encoder.weights.lora import rank_of
from ..encoder.weights.weight import Weight
from ..engine.optimizer import step
from ..engine.origin import Parts
from ..engine.output import View
from ..engine.settings import Settings
from ..engine.store import Store, get_store
from ..errors import ListenersError
from ..pieces.splitter import Splitter, get_splitter
from ..pieces.windows import Windower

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
        self.optimizer_id = self.id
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
                "The encoder has no weights yet. Call `nlp.initialize()`, or load a saved "
                "pipeline. `spacy train` doesn't initialize what is in `frozen_components`: source "
                "such a component from a trained pipeline, or take it out of that list."
            )
        return self._loaded

    @property
    def lineage(self) -> str | None:
        return self._loaded.lineage if self._loaded else None

    def initialize(self) -> None:
        """Read the checkpoint, unless there are weights already."""
        if self._loaded is None:
            self.adopt(self.settings.origin.read())

    def adopt(self, parts: Parts) -> None:
        config, tensors, splitter = parts
        weights = {name: Weight(tensor).deduplicated() for name, tensor in tensors.items()}
        self._use(self._build(self.settings, config, weights, splitter, uuid.uuid4().hex))

    def prepare_change(self, changes: Mapping[str, Any]) -> Callable[[], None]:
        """Check new settings, and return what puts them into effect."""
        settings = self.settings.changed(changes)
        loaded = self._rebuild(settings)

        idle = loaded is not None and not loaded.encoder.rates
        if idle and changes.get("lora_rank") and "frozen" not in changes:
            raise ListenersError(
                "These adapters would never learn, because the encoder is frozen. Pass "
                "`frozen=False`, and check `frozen_layers` and `learn_rate_factor`."
            )

        def commit() -> None:
            if settings.lora_rank != self.settings.lora_rank:
                self.optimizer_id = Shim(None).id  # Old moments and averages no longer fit.
            self.settings = settings
            self._use(loaded)

        return commit

    def _build(
        self,
        settings: Settings,
        config: EncoderConfig,
        weights: dict[str, Weight],
        splitter: Splitter,
        lineage: str,
    ) -> Loaded:
        settings.origin.check(config)
        if splitter.n_pieces > config.n_pieces:
            raise ListenersError(
                f"The tokenizer has {splitter.n_pieces} pieces, but the weights have embeddings "
                f"for {config.n_pieces}. Use the tokenizer that belongs to these weights."
            )
        windower = settings.make_windower(config, splitter)
        return Loaded(Encoder(config, weights, settings, self.device), splitter, windower, lineage)

    def _rebuild(self, settings: Settings) -> Loaded | None:
        """Another encoder on the same memory."""
        self.settle()
        if (old := self._loaded) is None:
            return None
        encoder = old.encoder
        return self._build(settings, encoder.config, encoder.share(), old.splitter, old.lineage)

    def _use(self, loaded: Loaded | None) -> None:
        """Call this after every change too, to move in with the encoders that are now equal."""
        self._loaded = loaded
        if loaded is not None:
            self.store.shims.pop(self, None)
            identity = loaded.encoder.identity, loaded.windower
            self.store = get_store((*identity, self.settings.piece_budget))
            self.store.shims[self] = None

    def settle(self) -> None:
        if self.batch is not None:
            self.batch.close()

    def finish_update(self, optimizer: Any) -> None:
        """Step the weights that have a gradient. The others stay as they are, even under decay."""
        encoder = self.loaded.encoder
        self.store.shims.pop(self, None)
        self.store = Store()  # The old one's identity would keep the old weights alive.
        try:
            for name, parameter in encoder.parameters.items():
                if parameter.grad is not None:
                    gradient, parameter.grad = parameter.grad, None
                    weights = encoder.writable(name)
                    step(
                        optimizer,
                        (self.optimizer_id, name),
                        weights,
                        gradient,
                        encoder.rates[name],
                    )
        finally:
            self._use(self.loaded)

    def assign(self, weights: Mapping[str, Weight]) -> None:
        self.loaded.encoder.assign(weights)
        self._use(self.loaded)

    @contextmanager
    def use_params(self, params: dict) -> Iterator[None]:
        self.settle()
        encoder = self.loaded.encoder
        swapped = {
            name: Weight(xp2torch(params[self.optimizer_id, name], device=self.device).clone())
            for name in encoder.parameters
            if (self.optimizer_id, name) in params
        }
        original = encoder.share()
        self.assign(swapped)
        try:
            yield
        finally:
            self.assign({name: original[name] for name in swapped})

    def to_device(self, device_type: str, device_id: int) -> None:
        self.device = torch.device("cpu" if device_type == "cpu" else f"cuda:{device_id}")
        self._use(self._rebuild(self.settings))

    def __deepcopy__(self, memo: dict) -> "EncoderShim":
        """A copy has an id of its own, hence its own optimizer state, and no gradients."""
        copied = EncoderShim(self.settings)
        copied.device = self.device
        copied._use(self._rebuild(self.settings))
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
            "tokenizer": self._loaded.splitter.json,
            "lineage": self._loaded.lineage,
        }
        chunks = storage.to_chunks(metadata, encoder.share())
        # A head calls `Model.to_bytes` for either kind of saving, so only the stack can tell.
        if sum(map(len, chunks)) > MAX_MSGPACK_BYTES and is_within(spacy.util.to_bytes):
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

    def _restore(self, metadata: dict[str, str], weights: dict[str, Weight]) -> "EncoderShim":
        if not weights:  # It was saved before initialization.
            return self
        config = EncoderConfig(**json.loads(metadata["config"]))
        found = {name: tuple(weight.tensor.shape) for name, weight in weights.items()}
        if found != shapes(config, rank_of(weights)):
            raise ListenersError(
                "The saved encoder's weights don't have the sizes that it claims. "
                "Restore it from a good copy."
            )
        self.settle()
        splitter = get_splitter(metadata["tokenizer"])
        self._use(self._build(self.settings, config, weights, splitter, metadata["lineage"]))
        return self
