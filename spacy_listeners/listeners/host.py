"""The one door to spaCy: what only the `Language` object can do for our components.

spaCy has no hook for these: heads are its own classes, and cannot be extended. So a pipeline that
builds or sources a component of ours becomes an instance of a subclass of its own class.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from ..compat.stack import component_being_added
from ..engine.engine import Engine
from ..engine.finite import DIVERGED, check_weights, is_finite
from ..engine.saving import TENSORS_FILE, relative_to
from ..engine.snapshot import Snapshot
from ..errors import ListenersError
from . import checksums
from .batches import full_batches
from .layers.find import listeners_of
from .layers.transformer import engines_in, nodes_of
from .replace import check_for_spacy
from .wiring import source_of, wire

MAX_MSGPACK_BYTES = 2**32 - 2**20


class Host(Language):
    # Wiring

    def _link_components(self) -> None:
        """spaCy calls this whenever a component is added, removed, renamed or loaded."""
        wire(self)
        super()._link_components()

    def get_pipe(self, name: str) -> Any:
        """This is also the only call that a source gets when another pipeline takes from it."""
        pipe, call = super().get_pipe(name), component_being_added()
        if call.get("source") is self and (listeners_of(pipe) or engines_in(pipe)):
            host(call["self"])
        return pipe

    def replace_listeners(self, tok2vec_name: str, pipe_name: str, listeners: Iterable) -> None:
        self._link_components()
        enabled = dict(self.pipeline)
        if listeners and source_of(enabled.get(tok2vec_name)) and pipe_name in enabled:
            check_for_spacy(self, pipe_name)
        super().replace_listeners(tok2vec_name, pipe_name, listeners)
        wire(self)

    # Predicting

    def __call__(self, text: Any, **options: Any) -> Doc:
        return self._finished(super().__call__(text, **options), options.get("disable", ()))

    def pipe(self, texts: Iterable, **options: Any) -> Iterator:
        """Give heads with own encoders the full batches that a shared encoder makes for itself."""
        if options.get("as_tuples"):  # spaCy calls this again, without the tuples.
            yield from super().pipe(texts, **options)
            return
        disable = options.get("disable", ())
        snapshots = {
            engine.snapshot.root: engine.snapshot
            for name, pipe in self.pipeline
            if name not in disable
            for each in listeners_of(pipe)
            if each.owns_engine and (engine := each.engine) and engine.has_weights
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

    def _finished(self, doc: Doc, disable: Collection[str]) -> Doc:
        """Give a document to each `finish_doc`, after the last component and in this process."""
        for name, pipe in self.pipeline:
            if name not in disable and hasattr(pipe, "finish_doc"):
                doc = pipe.finish_doc(doc)
        return doc

    # Training

    def get_pipe_meta(self, name: str) -> Any:
        """spaCy keeps one for each factory, but what a head of ours sets follows its settings."""
        meta = super().get_pipe_meta(name)
        own = getattr(dict(self.components).get(name), "own_meta", None)
        return replace(meta, **own) if own else meta

    def update(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """Leave a skipped batch's loss out of the running sums: spaCy cannot save NaN."""
        wire(self)
        given = options.get("losses") or {}
        before = dict(given)
        losses = super().update(*arguments, **options)
        for name, loss in (options.get("losses") or {}).items():
            if not math.isfinite(loss):
                options["losses"][name] = before.get(name, 0.0)
        return losses

    # Saving and loading

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        exclude = list(exclude)
        self._check_finite(exclude)
        kept = checksums.read(Path(path)) if exclude else {}
        super().to_disk(path, exclude=exclude)
        checksums.write(Path(path), self._with_models(exclude), kept)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = (), **options: Any) -> "Host":
        exclude = list(exclude)
        checksums.check(Path(path), self._with_models(exclude))
        with relative_to(Path(path, TENSORS_FILE)):  # Thinc gives a head's layers no path.
            super().from_disk(path, exclude=exclude, **options)
        check_parameters(self, exclude)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        exclude = list(exclude)
        self._check_finite(exclude)
        for name in self._with_models(exclude):
            encoders = filter(None, map(Engine.contents, engines_in(self.get_pipe(name))))
            if (
                sum(w.nbytes for each in encoders for w in each.weights.values())
                > MAX_MSGPACK_BYTES
            ):
                raise ListenersError(
                    f"The weights of {name!r} are over 4 GiB, which is the most that spaCy's "
                    "`to_bytes` can hold for one component. Use `to_disk`."
                )
        return checksums.add_to_bytes(super().to_bytes(exclude=exclude), self._with_models(exclude))

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> "Host":
        exclude = list(exclude)
        checksums.check_bytes(bytes_data, self._with_models(exclude))
        super().from_bytes(bytes_data, exclude=exclude)
        check_parameters(self, exclude)
        return self

    def _with_models(self, exclude: Collection[str]) -> list[str]:
        return [name for name, pipe in self.components if nodes_of(pipe) and name not in exclude]

    def _check_finite(self, exclude: Collection[str]) -> None:
        check_parameters(self, exclude)
        for name in self._with_models(exclude):
            for contents in filter(None, map(Engine.contents, engines_in(self.get_pipe(name)))):
                check_weights(contents.weights)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _new, (type(self).__bases__[-1],), vars(self)

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        wire(self)


def check_parameters(nlp: Language, exclude: Collection[str]) -> None:
    """Refuse to save or load a head that would give nonsense in silence."""
    for name, pipe in nlp.components:
        nodes = nodes_of(pipe) if name not in exclude and listeners_of(pipe) else []
        if not is_finite(*(n.get_param(p) for n in nodes for p in n.param_names if n.has_param(p))):
            raise ListenersError(
                f"The parameters of {name!r} are not finite, so it can be neither saved nor "
                f"loaded. {DIVERGED} To keep the rest, exclude it."
            )


def _announced(stream: Iterable[Doc], batch_size: int, snapshots: list[Snapshot]) -> Iterator[Doc]:
    for docs in full_batches(stream, batch_size, max(each.piece_budget for each in snapshots)):
        for snapshot in snapshots:
            snapshot.expect(docs)
        yield from docs


def _without_hooks(docs: Iterable[Doc]) -> Iterator[Doc]:
    """A worker cannot return a document's hooks, and would warn. `finish_doc` sets ours again."""
    for doc in docs:
        for name, hook in list(doc.user_hooks.items()):
            if getattr(hook, "__module__", "").startswith("spacy_listeners."):
                del doc.user_hooks[name]
        yield doc


def host(nlp: Language) -> None:
    """Give the pipeline the methods of `Host`.

    This changes its class, because methods that are set on an instance refer back to it. That
    cycle would keep a dropped pipeline's weights in memory until the next full garbage collection.
    """
    if not isinstance(nlp, Host):
        nlp.__class__ = _hosting(nlp.__class__)  # type: ignore[arg-type]


@cache
def _hosting(language: Any) -> Any:
    return type(language.__name__, (Host, language), {"__module__": language.__module__})


def _new(language: Any) -> Language:
    return object.__new__(_hosting(language))
