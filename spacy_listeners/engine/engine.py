"""An encoder's mutable state: its current weights, its gradient and its training batch."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from spacy.tokens import Doc
from thinc.api import Ops, xp2torch

from ..compat.extras import check_torch
from ..encoder.encoder import only_int8
from ..encoder.pieces.splitter import get_splitter
from ..encoder.weights import lora
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from .batch import OpenBatch
from .finite import Skips, checked_rate
from .history import Dependent, History, OptimizerKeys, first_state_id
from .origin import Parts
from .output import Backprop, Output, View
from .plan import tokens_of
from .saving import Contents
from .settings import Settings, current_device
from .snapshot import Snapshot, make_snapshot


class Engine:
    """Holds the current weights, the pending gradient and the open batch, and serves readers.

    The weights are in an immutable `Snapshot`, which also leads to the stored output. Predicting,
    copying and saving change nothing. Each method that changes the weights first calls `end_batch`.
    """

    def __init__(self, settings: Settings, name: str = "") -> None:
        self.settings = settings
        self.name = name
        """The name of the shared encoder's component. A copy keeps the name of its original."""
        self.device = current_device()
        self.history = History()
        self.optimizer_keys = OptimizerKeys()
        self.readers: WeakKeyDictionary[Hashable, View] = WeakKeyDictionary()
        """The links that read this encoder, each with its view, and a component that has `keep`."""
        self._snapshot: Snapshot | None = None
        self._batch: OpenBatch | None = None
        self.gradients: dict[str, Any] = {}
        """The torch gradient of each weight that has one, which the next step uses."""
        self._private: set[str] = set()
        """The weights whose memory this engine cloned and has not handed out since, through
        `contents`. Nothing else can see that memory, so a step may write to it in place."""
        self._rounded_from: Mapping[str, str] = {}
        self._skips = Skips()
        self._is_averaged = False

    @property
    def has_weights(self) -> bool:
        return self._snapshot is not None

    @property
    def snapshot(self) -> Snapshot:
        """The current encoder. A step may overwrite its weights, so keep only `contents()`."""
        if self._snapshot is None:
            raise ListenersError(
                "The encoder has no weights yet. Call `nlp.initialize()`, or load a saved "
                "pipeline. `spacy train` doesn't initialize what is in `frozen_components`: source "
                "such a component from a trained pipeline, or take it out of that list."
            )
        return self._snapshot

    def _use(self, snapshot: Snapshot) -> None:
        """Make the snapshot current, and move this engine to its place in the tree of stages."""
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
        state_id = first_state_id(weights, splitter.digest)
        self.restore(Contents(config, weights, splitter, state_id))

    def contents(self) -> Contents | None:
        """The encoder as it is now, which later training will not change. `None` if it is empty."""
        if not self.has_weights:
            return None
        self._private.clear()
        encoder, splitter = self.snapshot.encoder, self.snapshot.windower.splitter
        state_id: Any = self.history.state_id
        return Contents(encoder.config, encoder.weights, splitter, state_id, self._rounded_from)

    def restore(self, contents: Contents | None) -> None:
        """Use the result of this or another engine's `contents()`. No tensor is copied."""
        if contents is not None:
            snapshot = make_snapshot(self.settings, contents, self.device)
            self.end_batch()
            self._private.clear()
            self.gradients.clear()
            if contents.state_id != self.history.state_id:
                for reader in self._dependents():
                    reader.before_loading()
            self.history, self._rounded_from = History(contents.state_id), contents.rounded_from
            self._use(snapshot)

    def assign(self, weights: Mapping[str, Weight]) -> None:
        """Replace the weights that have these names."""
        self.end_batch()
        now = self.snapshot
        self._private -= weights.keys()
        self._use(Snapshot(now.encoder.succeeded_by(weights), now.windower, now.piece_budget))

    def prepare_change(self, changes: Mapping[str, Any]) -> Callable[[], None]:
        """Check new settings, and return a function that puts them into effect."""
        settings = self.settings.changed(changes)
        self.end_batch()
        contents = self.contents()
        snapshot = contents and make_snapshot(settings, contents, self.device)
        idle = snapshot and not snapshot.encoder.rates
        if idle and changes.get("lora_rank") and "frozen" not in changes:
            raise ListenersError(
                "These adapters would never learn, because the encoder is frozen. Pass "
                "`frozen=False`, and check `frozen_layers` and `learn_rate_factor`."
            )

        new_rank = settings.lora_rank != self.settings.lora_rank
        if new_rank and (self._is_averaged or self.gradients):
            raise ListenersError(
                "`lora_rank` cannot change inside `use_params`, or between an update and its step: "
                "the averages or the gradient belong to the old weights. Change it afterwards."
            )

        def commit() -> None:
            if new_rank:
                self.optimizer_keys.renew(keep_borrowed=self.settings.lora_rank is None)
            self.settings = settings
            if snapshot:
                for name in self.gradients.keys() - snapshot.encoder.rates:
                    del self.gradients[name]  # This weight has just been frozen.
                self._use(snapshot)

        return commit

    def move_to(self, device: str) -> None:
        self.end_batch()
        self.device = device
        self.restore(self.contents())

    def gives_same(self, other: "Engine") -> bool:
        """Whether the two encoders have equal weights and equal settings for prediction."""
        if self is other or not (self.has_weights and other.has_weights):
            return self is other
        return self.snapshot.stages[-1] is other.snapshot.stages[-1] or (
            self.history.state_id == other.history.state_id and self.snapshot.equals(other.snapshot)
        )

    def copy_for(self, view: View) -> "Engine":
        """A copy for one reader, which gives what this encoder gives now, also in `use_params`."""
        copied = copy.deepcopy(self)
        copied.settings = replace(self.settings, view=view)
        copied.optimizer_keys.borrow_from(self.optimizer_keys)
        return copied

    def __deepcopy__(self, memo: dict) -> "Engine":
        """A copy shares the weights' memory, and has no gradient and its own optimizer state."""
        copied = Engine(self.settings, self.name)
        copied.device = self.device
        copied.restore(self.contents())
        return copied

    def __reduce__(self) -> tuple:
        """Pickle writes each `Weight` once, however many copies of the encoder hold it."""
        contents: Any = self.contents()
        state = contents and contents._replace(splitter=contents.splitter.json)
        return Engine, (self.settings, self.name), state

    def __setstate__(self, contents: Any) -> None:
        self.restore(contents._replace(splitter=get_splitter(contents.splitter)))

    # Serving readers

    def begin_update(
        self, ops: Ops, docs: Sequence[Doc], view: View
    ) -> tuple[list[Output], Backprop]:
        """Encode for a wrapper that trains. The callback adds to `gradients` without a batch."""
        self.check_trainable()
        self.end_batch()
        now = self.snapshot
        if not now.encoder.rates:
            return now.predict(ops, docs, view, self), discard
        views, backprop = now.begin_update(ops, self.gradients, docs, [view])
        return views[view], lambda d_docs: backprop({(view, i): d for i, d in enumerate(d_docs)})

    def read(
        self, ops: Ops, docs: Sequence[Doc], view: View, reader: Hashable, *, train: bool = False
    ) -> tuple[list[Output], Backprop]:
        """Each document's output: from the open batch, from the store, or newly encoded.

        reader: A link, or this engine for the layer that owns it.
        train: Give a callback that adds the reader's gradient to the open batch, if there is one.
        """
        if train and self._batch and not self._batch.is_current(reader, docs):
            self.end_batch()
        if self._batch and train:
            return self._batch.read(reader, docs, view)
        if self._batch and self._batch.holds(docs):  # A component annotates during a step.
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
        self.end_batch()
        if not self.gradients:
            # Heads that enrolled for a step which never came must not follow a later one.
            self.history.followers.clear()

        def encode(missing: Sequence[Doc], view: View) -> Any:
            views = {view, *self.readers.values()}
            return self.snapshot.begin_update(ops, self.gradients, missing, views)

        if learners and self.snapshot.encoder.rates:
            self._batch = OpenBatch(docs, learners, encode, add_loss, self.end_batch)

    def end_batch(self) -> None:
        """Run the open batch's backward pass, and any step that `finish_update` has put off."""
        batch, self._batch = self._batch, None  # Cleared first, in case the pass is interrupted.
        if batch:
            batch.close()
            if batch.optimizer is not None:
                self._step(batch.optimizer)

    def finish_update(self, optimizer: Any) -> None:
        """Step the weights that have a gradient. The others stay as they are, even under decay."""
        if self._batch and not self._batch.readers:
            # `nlp.update(sgd=...)` calls this before any head has run. The shallow copy shares the
            # optimizer's state, and keeps this step's rates while the schedules move on.
            self._batch.optimizer = copy.copy(optimizer)
        else:
            self.end_batch()
            if self.gradients:
                self._step(optimizer)

    def _step(self, optimizer: Any) -> None:
        from .optimizer import Update, squared_norms, step

        rates = self.snapshot.encoder.rates
        names = [name for name in rates if name in self.gradients]
        if not names:
            return
        rate = checked_rate(optimizer)
        norms = squared_norms(self.gradients, names)
        if skipped := not math.isfinite(sum(norms)):
            self.gradients.clear()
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
                key, gradient = (self.optimizer_keys.id, name), self.gradients.pop(name)
                updates.append(Update(key, tensor, gradient, norm**0.5, rates[name]))
            step(optimizer, updates)
        finally:
            self.assign(written)
            self._private |= written.keys()
            self.history.advance(rate, norms, rates)

    def _dependents(self) -> list[Dependent]:
        return [reader for reader in list(self.readers) if isinstance(reader, Dependent)]

    def _make_private(self, names: Sequence[str]) -> None:
        """Clone those of these weights that others may see, so that a step can write in place."""
        weights = self.snapshot.encoder.weights
        if shared := [name for name in names if name not in self._private]:
            self.assign({n: lora.in_use(Weight(weights[n].tensor.clone())) for n in shared})
            self._private.update(shared)

    @contextmanager
    def use_params(self, averages: Mapping[tuple[int, str], Any]) -> Iterator[None]:
        """Use an optimizer's averages of the weights for as long as the block lasts."""
        self.end_batch()
        original = self.snapshot.encoder.weights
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
