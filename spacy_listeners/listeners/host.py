"""The methods of `Language` that our components need to extend.

spaCy has no hooks for wiring, training or saving a whole pipeline. So a pipeline that builds or
sources a component of ours becomes an instance of `Host`, as well as of its own class.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import srsly
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import load_config
from thinc.api import Config, Optimizer

from ..compat.spacy_private import pipeline_that_sources
from ..engine.engine import Engine
from ..engine.plan import full_batches
from ..engine.saving import TENSORS_FILE, relative_to
from ..engine.snapshot import Snapshot
from ..errors import ListenersError
from ..files import finish_moving, updating_pipeline
from . import checksums
from .layers.find import listeners_of, listening
from .layers.link import LinkState
from .layers.transformer import engines_in, nodes_of
from .replace import check_for_spacy, replace_listeners
from .saving import as_saved, loading, state_requirements
from .updates import (
    Scores,
    at_working_rate,
    base_model_scores,
    evaluate_before_stopping,
    restore_scores,
    updating,
)
from .wiring import encoders_before, is_apart, wire

MAX_MSGPACK_BYTES = 2**32 - 2**20


class Host(Language):
    # `host` runs no `__init__`, so these are class defaults: replace them, and never edit them.
    _sourced_scores: Scores = {}
    lasting_strings: frozenset[str] = frozenset()
    """The strings that heads from `load_head` need, which no memory zone may free."""

    # Wiring

    def _link_components(self) -> None:
        """spaCy calls this whenever a component is added, removed, renamed or loaded."""
        wire(self)
        super()._link_components()

    def get_pipe(self, name: str) -> Any:
        """Also prepare a pipeline that sources this component: spaCy has no other call for that."""
        pipe, sourcing = super().get_pipe(name), pipeline_that_sources()
        if sourcing and (listeners_of(pipe) or engines_in(pipe)):
            taker, new_name = sourcing
            wire(self)  # Another pipeline may have sourced the component, and linked it there.
            host(taker)
            scores = self._sourced_scores.get(name, self.meta.get("performance", {}))
            taker._sourced_scores = {**taker._sourced_scores, new_name: scores}
        return pipe

    def replace_listeners(self, tok2vec_name: str, pipe_name: str, listeners: Iterable) -> None:
        self._link_components()
        enabled: dict[str, Any] = dict(self.pipeline)
        is_ours = tok2vec_name in encoders_before(self, None)
        if listeners and is_ours and tok2vec_name in enabled and pipe_name in enabled:
            check_for_spacy(self, pipe_name)
            if any(is_apart(self, pipe_name, each.link) for each in listening(enabled[pipe_name])):
                return replace_listeners(self, pipe_name)  # spaCy would copy the wrong weights.
        super().replace_listeners(tok2vec_name, pipe_name, listeners)
        wire(self)

    # Predicting

    def __call__(self, text: Any, **options: Any) -> Doc:
        return self._finished(super().__call__(text, **options), options.get("disable", ()))

    def pipe(self, texts: Iterable, **options: Any) -> Iterator:
        """Call each `finish_doc`, and let heads with their own encoders encode full batches."""
        if options.get("as_tuples"):  # spaCy calls this again, without the tuples.
            yield from super().pipe(texts, **options)
            return
        disable = options.get("disable", ())
        snapshots = {
            engine.snapshot.root: engine.snapshot
            for name, pipe in self.pipeline
            if name not in disable
            for each in listeners_of(pipe)
            if each.link.state in (LinkState.HOLDING, LinkState.OWNING)
            if (engine := each.engine) and engine.has_weights
        }
        if snapshots and options.get("n_process", 1) == 1:  # Workers get their own batches.
            docs = super().pipe(texts, disable=self.component_names)
            size = options.get("batch_size") or self.batch_size
            texts = _announced(docs, size, list(snapshots.values()))
        with closing(super().pipe(texts, **options)) as results:  # type: ignore[type-var]
            for doc in results:
                yield self._finished(doc, disable)

    def _multiprocessing_pipe(self, texts: Any, pipes: Any, n_process: int, batch_size: int) -> Any:
        return super()._multiprocessing_pipe(texts, [*pipes, _without_hooks], n_process, batch_size)

    def _ensure_doc(self, doc_like: Any) -> Doc:
        """Give a document that may have old results to each `start_doc`, before any component."""
        doc = super()._ensure_doc(doc_like)
        for _, pipe in () if isinstance(doc_like, str) else self.components:
            if hasattr(pipe, "start_doc"):
                pipe.start_doc(doc)
        return doc

    def _finished(self, doc: Doc, disable: Collection[str]) -> Doc:
        """Give a document to each `finish_doc`, after the last component and in this process."""
        for name, pipe in self.pipeline:
            if name not in disable and hasattr(pipe, "finish_doc"):
                doc = pipe.finish_doc(doc)
        return doc

    @contextmanager
    def memory_zone(self, mem: Any = None) -> Iterator[Any]:
        """Keep the strings of a head that `load_head` adds while the memory zone is open."""
        before = self.lasting_strings
        try:
            with super().memory_zone(mem) as pool:
                yield pool
        finally:
            if self.lasting_strings is not before:
                add_for_good(self, self.lasting_strings - before)

    # Training

    def get_pipe_meta(self, name: str) -> Any:
        """spaCy has one meta for each factory, but what our heads assign depends on settings."""
        meta = super().get_pipe_meta(name)
        own = getattr(dict(self.components).get(name), "own_meta", None)
        return replace(meta, **own) if own else meta

    def initialize(self, *arguments: Any, **options: Any) -> Optimizer:
        wire(self)
        optimizer = super().initialize(*arguments, **options)
        evaluate_before_stopping(self, config := self.config.interpolate())
        kept = {n: each for n, each in self._sourced_scores.items() if n not in self.pipe_names}
        self._sourced_scores = base_model_scores(config) | kept
        return optimizer

    def create_optimizer(self) -> Optimizer:
        return at_working_rate(super().create_optimizer)

    def update(self, *arguments: Any, **options: Any) -> dict[str, float]:
        if options.get("losses") is None:
            options["losses"] = {}
        before = dict(options["losses"])
        with updating(self, options.get("exclude", ()), options["losses"]):
            losses = super().update(*arguments, **options)
        learned = {name for name, loss in losses.items() if loss != before.get(name, 0)}
        self._sourced_scores = {n: s for n, s in self._sourced_scores.items() if n not in learned}
        return losses

    def evaluate(self, examples: Iterable, **options: Any) -> dict[str, Any]:
        """Calibrate the heads that have learned, since only this call is given held-out data."""
        examples = list(examples)
        for _, pipe in self.pipeline:
            if getattr(pipe, "needs_calibration", False):
                pipe.calibrate(examples)  # type: ignore[attr-defined]
        return super().evaluate(examples, **options)

    # Saving and loading

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        """However this is stopped, either an earlier save in `path` loads, or this one."""
        state_requirements(self)
        path, exclude = Path(path), list(exclude)
        with self._saving(exclude), updating_pipeline(path) as folder:
            kept = checksums.read(path) if exclude else {}
            super().to_disk(folder, exclude=exclude)
            checksums.write(folder, self._with_models(exclude), kept)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = (), **options: Any) -> "Host":
        exclude = list(exclude)
        if finish_moving(Path(path)):
            self.meta = {}  # `spacy.load` may have read the earlier save's meta.
        checksums.check(Path(path), self._with_models(exclude))
        file, overrides = Path(path, "config.cfg"), options.get("overrides", {})
        config = load_config(file, overrides) if file.exists() else Config()
        with loading(self, config, exclude), relative_to(Path(path, TENSORS_FILE)):
            super().from_disk(path, exclude=exclude, **options)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        exclude = list(exclude)
        with self._saving(exclude):
            for name in self._with_models(exclude):
                _check_size(name, self.get_pipe(name))
            data = super().to_bytes(exclude=exclude)
        return checksums.add_to_bytes(data, self._with_models(exclude))

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> "Host":
        exclude = list(exclude)
        parts = srsly.msgpack_loads(bytes_data)
        checksums.check_parts(parts, self._with_models(exclude))
        config = Config().from_bytes(parts.get("config.cfg", b""), interpolate=False)
        del parts  # Free this memory, because spaCy unpacks the bytes again.
        with loading(self, config, exclude):
            super().from_bytes(bytes_data, exclude=exclude)
        return self

    def _saving(self, exclude: Collection[str]) -> AbstractContextManager:
        restore_scores(self, self._sourced_scores)
        return as_saved(self, exclude)

    def _with_models(self, exclude: Collection[str]) -> list[str]:
        return [name for name, pipe in self.components if nodes_of(pipe) and name not in exclude]

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _new, (type(self).__bases__[-1],), vars(self)

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        wire(self)


def add_for_good(nlp: Language, strings: Iterable[str]) -> None:
    """Add strings to the vocabulary so that no memory zone frees them."""
    for each in strings:
        nlp.vocab.strings.add(each, allow_transient=False)  # type: ignore[call-arg]


def _check_size(name: str, component: Any) -> None:
    encoders = filter(None, map(Engine.contents, engines_in(component)))
    if sum(w.nbytes for each in encoders for w in each.weights.values()) > MAX_MSGPACK_BYTES:
        raise ListenersError(
            f"The weights of {name!r} are over 4 GiB, which is the most that spaCy's `to_bytes` "
            "can hold for one component. Use `to_disk`."
        )


def _announced(stream: Iterable[Doc], batch_size: int, snapshots: list[Snapshot]) -> Iterator[Doc]:
    """Pass the documents on, once the encoders know which of them to encode together."""
    for docs in full_batches(stream, batch_size, max(each.piece_budget for each in snapshots)):
        for snapshot in snapshots:
            snapshot.expect(docs)
        yield from docs


def _without_hooks(docs: Iterable[Doc]) -> Iterator[Doc]:
    """Remove our hooks, which a worker process cannot return. `finish_doc` sets them again."""
    for doc in docs:
        for hooks in (doc.user_hooks, doc.user_span_hooks, doc.user_token_hooks):
            for name, hook in list(hooks.items()):
                if getattr(hook, "__module__", "").startswith("spacy_listeners."):
                    del hooks[name]
        yield doc


def host(nlp: Language) -> None:
    """Give the pipeline the methods of `Host`.

    This changes the pipeline's class. Methods set on the instance would make a reference cycle,
    which keeps a dropped pipeline's weights in memory until the next full garbage collection.
    """
    if not isinstance(nlp, Host):
        nlp.__class__ = _hosting(nlp.__class__)  # type: ignore[arg-type]


@cache
def _hosting(language: Any) -> Any:
    return type(language.__name__, (Host, language), {"__module__": language.__module__})


def _new(language: Any) -> Language:
    return object.__new__(_hosting(language))
