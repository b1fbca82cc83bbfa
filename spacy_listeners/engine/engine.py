"""The owner of all that changes about one encoder."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from spacy.tokens import Doc
from thinc.api import Ops, xp2torch

from ..compat.extras import check_torch
from ..compat.forks import Lock
from ..encoder.devices import pack_size
from ..encoder.encoder import Encoder, only_int8
from ..encoder.pieces.splitter import get_splitter
from ..encoder.weights import lora
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from .averages import OptimizerKeys
from .batch import OpenBatch
from .device import current_device
from .finite import Skips, checked_rate
from .history import Dependent, History, first_state
from .origin import Parts
from .output import Backprop, Output, View
from .plan import tokens_of
from .saving import Contents
from .settings import Settings
from .snapshot import Snapshot


class Engine:
    """Holds the current weights, the pending gradient and the open batch, and serves readers.

    The weights are in an immutable `Snapshot`, which also leads to the stored output. An open batch
    may owe them a step, so whatever uses them gets them from `_settled`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.device = current_device()
        self.history = History()
        self.optimizer_keys = OptimizerKeys()
        self.readers: WeakKeyDictionary[Hashable, View] = WeakKeyDictionary()
        """Who reads this encoder beside its owner, and in which view."""
        self._snapshot: Snapshot | None = None
        self._batch: OpenBatch | None = None
        self._gradients: dict[str, Any] = {}
        self._private: set[str] = set()
        """The weights whose memory this engine cloned and has not handed out since, through
        `contents`. Nothing else can see that memory, so a step may write to it in place."""
        self._rounded_from: Mapping[str, str] = {}
        self._settling = Lock()
        self._skips = Skips()
        self._is_averaged = False

    @property
    def has_weights(self) -> bool:
        return self._snapshot is not None

    @property
    def snapshot(self) -> Snapshot:
        """For sizes, pieces and settings. To read or keep the weights, call `contents`."""
        if self._snapshot is None:
            raise ListenersError(
                "The encoder has no weights yet. Call `nlp.initialize()`, or load a saved "
                "pipeline. `spacy train` doesn't initialize what is in `frozen_components`: source "
                "such a component from a trained pipeline, or take it out of that list."
            )
        return self._snapshot

    def _settled(self) -> Snapshot:
        """Close any open batch, take the step that it owes, and give the resulting snapshot."""
        with self._settling():  # Other threads that predict must wait until the step is whole.
            batch, self._batch = self._batch, None  # First, so that an interrupted batch is gone.
            if batch is not None:
                batch.close()
                if batch.optimizer is not None:
                    self._step(batch.optimizer)
        return self.snapshot

    def _use(self, snapshot: Snapshot) -> None:
        """Make the snapshot current, and move to its place in the tree of stages."""
        for stage in self._snapshot.stages if self._snapshot else ():
            stage.leave(self)
        for stage in snapshot.stages:
            stage.join(self)
        self._snapshot = snapshot

    # Getting weights, and handing them out

    def initialize(self, docs: Iterable[Doc] = ()) -> None:
        """Read the checkpoint, unless there are weights already. `trim_to` keeps `docs`' pieces."""
        if not self.has_weights:
            check_torch()
            self.adopt(self.settings.origin.read(map(tokens_of, docs)))

    def adopt(self, parts: Parts) -> None:
        """Start from a config, tensors and a splitter that no head has been trained with."""
        config, tensors, splitter = parts
        weights = {name: Weight(tensor).deduplicated() for name, tensor in tensors.items()}
        self.restore(Contents(config, weights, splitter, first_state(weights, splitter.digest)))

    def contents(self) -> Contents | None:
        """The encoder as it is now, which later training will not change. `None` if it is empty."""
        if not self.has_weights:
            return None
        now = self._settled()
        self._private.clear()
        state: Any = self.history.state
        return Contents(
            now.encoder.config,
            now.encoder.weights,
            now.windower.splitter,
            state,
            self._rounded_from,
        )

    def restore(self, contents: Contents | None) -> None:
        """Take over what `contents` gave, here or in another engine. No tensor is copied."""
        if contents is not None:
            snapshot = self._build(self.settings, contents)
            self.contents()  # No open batch or private memory may outlast the old weights.
            self._gradients.clear()
            for reader in self._dependents() if contents.state != self.history.state else ():
                reader.before_loading()
            self.history, self._rounded_from = History(contents.state), contents.rounded_from
            self._use(snapshot)

    def assign(self, weights: Mapping[str, Weight]) -> None:
        """Put these in the place of the weights with the same names."""
        now = self._settled()
        self._private -= weights.keys()
        self._use(Snapshot(now.encoder.succeeded_by(weights), now.windower, now.piece_budget))

    def prepare_change(self, changes: Mapping[str, Any]) -> Callable[[], None]:
        """Check new settings, and return a function that puts them into effect."""
        settings = self.settings.changed(changes)
        contents = self.contents()
        snapshot = contents and self._build(settings, contents)
        idle = snapshot and not snapshot.encoder.rates
        if idle and changes.get("lora_rank") and "frozen" not in changes:
            raise ListenersError(
                "These adapters would never learn, because the encoder is frozen. Pass "
                "`frozen=False`, and check `frozen_layers` and `learn_rate_factor`."
            )

        new_rank = settings.lora_rank != self.settings.lora_rank
        if new_rank and (self._is_averaged or self._gradients):
            raise ListenersError(
                "`lora_rank` cannot change inside `use_params`, or between an update and its step: "
                "the averages or the gradient belong to the old weights. Change it afterwards."
            )

        def commit() -> None:
            if new_rank:
                self.optimizer_keys.renew(keep_loan=self.settings.lora_rank is None)
            self.settings = settings
            if snapshot:
                for name in self._gradients.keys() - snapshot.encoder.rates:
                    del self._gradients[name]  # This weight has just been frozen.
                self._use(snapshot)

        return commit

    def move_to(self, device: str) -> None:
        contents = self.contents()
        self.device = device
        self.restore(contents)

    def _build(self, settings: Settings, contents: Contents) -> Snapshot:
        config, weights, splitter = contents.config, contents.weights, contents.splitter
        settings.origin.check(config)
        if splitter.n_pieces > config.n_pieces:
            raise ListenersError(
                f"The tokenizer has {splitter.n_pieces} pieces, but the weights have embeddings "
                f"for {config.n_pieces}. Use the tokenizer that belongs to these weights."
            )
        windower = settings.make_windower(config, splitter)
        encoder = Encoder(config, weights, settings, self.device)
        return Snapshot(encoder, windower, pack_size(settings.piece_budget, encoder.device))

    def __deepcopy__(self, memo: dict) -> "Engine":
        """A copy shares the weights' memory, and has no gradient and its own optimizer state."""
        copied = Engine(self.settings)
        copied.device = self.device
        copied.restore(self.contents())
        return copied

    def __reduce__(self) -> tuple:
        """Pickle writes each object once, and so each `Weight`, however many copies hold it."""
        contents: Any = self.contents()
        state = contents and contents._replace(splitter=contents.splitter.json)
        return Engine, (self.settings,), state

    def __setstate__(self, contents: Any) -> None:
        self.restore(contents._replace(splitter=get_splitter(contents.splitter)))

    # Serving readers

    def predict(self, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable) -> list[Output]:
        """Serve the encoder's owner: a shared encoder's component, or a wrapper."""
        if (batch := self._batch) and batch.holds(docs):  # The component annotates in mid-step.
            return batch.peek(docs, view)
        return self._settled().predict(ops, docs, view, reader)

    def begin_update(
        self, ops: Ops, docs: Sequence[Doc], view: View
    ) -> tuple[list[Output], Backprop]:
        """Serve a wrapper that trains. Its gradient goes straight to the weights."""
        self.check_trainable()
        now = self._settled()
        if not now.encoder.rates:
            return now.predict(ops, docs, view, self), discard
        views, backprop = now.begin_update(ops, self._gradients, docs, [view])
        return views[view], lambda d_docs: backprop({(view, i): d for i, d in enumerate(d_docs)})

    def read(
        self, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable, *, train: bool
    ) -> tuple[list[Output], Backprop]:
        """Serve a listener from the open batch, from the store, or by encoding."""
        if train and self._batch and not self._batch.is_current(reader, docs):
            self._settled()
        if self._batch and train:
            return self._batch.read(reader, docs, view)
        if self._batch and self._batch.holds(docs):
            return self._batch.peek(docs, view), discard
        # An open batch stays open: an entity_linker predicts on other documents in mid-step.
        return self.snapshot.predict(ops, docs, view, reader), discard

    # Training

    def check_trainable(self) -> None:
        if self.snapshot.encoder.is_rounded:
            raise only_int8("train it or its heads")

    def open_batch(
        self,
        ops: Ops,
        docs: Sequence[Doc],
        learners: Sequence[Hashable],
        add_loss: Callable[[float], None],
    ) -> None:
        """Start collecting the gradients that these listeners report for these documents."""
        self.check_trainable()
        self._settled()
        if not self._gradients:
            # No step is pending, so heads that were waiting for one must not get a later one's id.
            self.history.followers.clear()

        def encode(missing: Sequence[Doc], view: View) -> Any:
            views = {view, *self.readers.values()}
            return self.snapshot.begin_update(ops, self._gradients, missing, views)

        if learners and self.snapshot.encoder.rates:
            self._batch = OpenBatch(docs, learners, encode, add_loss, self._settled)

    def gradients(self) -> dict[str, Any]:
        """The torch gradient of each weight that has one. The next step uses this very dict."""
        self._settled()
        return self._gradients

    def finish_update(self, optimizer: Any) -> None:
        """Step the weights that have a gradient. The others stay as they are, even under decay."""
        if self._batch and not self._batch.readers:
            # `nlp.update(sgd=...)` calls this before any head has run. The shallow copy shares the
            # optimizer's state, and keeps this step's rates while the schedules move on.
            self._batch.optimizer = copy.copy(optimizer)
        elif self.gradients():
            self._step(optimizer)

    def _step(self, optimizer: Any) -> None:
        from .optimizer import Update, squared_norms, step

        rates = self.snapshot.encoder.rates
        names = [name for name in rates if name in self._gradients]
        if not names:
            return
        rate = checked_rate(optimizer)
        norms = squared_norms(self._gradients, names)
        if skipped := not math.isfinite(sum(norms)):
            self._gradients.clear()
        self._skips.note(skipped=skipped, whose="an encoder")
        if skipped:
            return
        counts = getattr(optimizer, "nr_update", None)
        is_first = counts is not None and not counts.get((self.optimizer_keys.id, names[0]))
        for reader in self._dependents():
            reader.before_step(is_first=is_first)
        self._make_private(names)
        weights = self.snapshot.encoder.weights
        self.optimizer_keys.before_step(optimizer, weights)
        written: dict[str, Weight] = {}
        updates = []
        try:
            for name, norm in zip(names, norms, strict=True):
                tensor = weights[name].tensor
                written[name] = lora.in_use(Weight(tensor))
                key, gradient = (self.optimizer_keys.id, name), self._gradients.pop(name)
                updates.append(Update(key, tensor, gradient, norm**0.5, rates[name]))
            step(optimizer, updates)
        finally:
            self.assign(written)
            self._private |= written.keys()
            self.history.advance(rate, norms, rates)

    def _dependents(self) -> list[Dependent]:
        return [reader for reader in list(self.readers) if isinstance(reader, Dependent)]

    def _make_private(self, names: Sequence[str]) -> None:
        """Swap these weights for clones, so the originals can go before the optimizer allocates."""
        weights = self.snapshot.encoder.weights
        if shared := [name for name in names if name not in self._private]:
            self.assign({n: lora.in_use(Weight(weights[n].tensor.clone())) for n in shared})
            self._private.update(shared)

    @contextmanager
    def use_params(self, averages: Mapping[tuple[int, str], Any]) -> Iterator[None]:
        """Use an optimizer's averages of the weights for as long as the block lasts."""
        original = self._settled().encoder.weights
        swapped = {
            name: Weight(xp2torch(average).to(original[name].device, copy=True))
            for name in original
            if (average := self.optimizer_keys.average(averages, name)) is not None
        }
        self.assign(swapped)
        was_averaged, self._is_averaged = self._is_averaged, self._is_averaged or bool(swapped)
        try:
            yield
        finally:
            self._is_averaged = was_averaged
            self.assign({name: original[name] for name in swapped})


def discard(gradients: list) -> None:
    """The backprop callback of output that teaches the encoder nothing."""
