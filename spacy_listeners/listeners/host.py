"""What only the `Language` object can do for our components.

spaCy has no hook for these: heads are its own classes, and cannot be extended. So a pipeline that
gets one of our encoders becomes an instance of a subclass of its own class.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from ..compat.stack import component_that_failed_to_load
from ..engine.engine import Engine
from ..engine.finite import check_head, check_weights
from ..engine.saving import TENSORS_FILE, relative_to
from ..engine.snapshot import Snapshot
from ..errors import ListenersError
from .batches import full_batches
from .layers.head import links_in
from .layers.listener import listeners_in
from .layers.transformer import engines_in, nodes_of
from .source import SharedSource


class Host(Language):
    def pipe(self, texts: Iterable, **options: Any) -> Iterator:
        """Give replaced heads the full batches that a shared encoder makes for itself."""
        # With `as_tuples`, spaCy calls this again. Other processes get their own batches.
        if not options.get("as_tuples") and options.get("n_process", 1) == 1:
            snapshots = {
                engine.snapshot.root: engine.snapshot
                for name, pipe in self.pipeline
                if name not in options.get("disable", ())
                for link, engine in links_in(pipe)
                if link.stated.wrapped and engine.has_weights
            }
            if snapshots:
                docs = super().pipe(texts, disable=self.component_names)
                size = options.get("batch_size") or self.batch_size
                texts = _announced(docs, size, list(snapshots.values()))
        is_parallel = not options.get("as_tuples") and options.get("n_process", 1) != 1
        with closing(super().pipe(texts, **options)) as results:  # type: ignore[type-var]
            for _, pipe in self.pipeline if is_parallel else ():
                if hasattr(pipe, "add_doc_hooks"):  # Workers cannot return a Doc's hooks.
                    results = map(pipe.add_doc_hooks, results)
            yield from results

    def update(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """Leave a skipped batch's loss out of the running sums: spaCy cannot save NaN."""
        given = options.get("losses")
        before = dict(given or {})
        losses = super().update(*arguments, **options)
        for name, loss in (given or {}).items():
            if not math.isfinite(loss):
                given[name] = before.get(name, 0.0)  # type: ignore[index]
        return losses

    def from_disk(self, path: str | Path, **options: Any) -> Language:
        """Map a compacted pipeline's tensors first, since Thinc gives a head's layers no path.

        And name a head whose files are damaged: Thinc fails on those before any layer is told.
        """
        try:
            with relative_to(Path(path, TENSORS_FILE)):
                super().from_disk(path, **options)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            name = component_that_failed_to_load(error)
            if not any("link" in node.attrs for node in nodes_of(dict(self.components).get(name))):
                raise
            cause = str(error)
            if not isinstance(error, ListenersError):
                cause = f"It is damaged or doesn't fit the config ({error!r:.200}). Restore it."
            raise ListenersError(
                f"The component {name!r} cannot be loaded from {Path(path, name)}. {cause}"
            ) from error
        self._link_disabled_heads()
        return self

    def to_disk(self, path: str | Path, **options: Any) -> None:
        """Refuse values that aren't finite before Thinc has emptied the last good save's files."""
        for name, pipe in self.components:
            if name not in options.get("exclude", ()):
                for contents in filter(None, map(Engine.contents, engines_in(pipe))):
                    check_weights(contents.weights)
                nodes = nodes_of(pipe) if any(links_in(pipe)) else []
                check_head(n.get_param(p) for n in nodes for p in n.param_names if n.has_param(p))
        super().to_disk(path, **options)

    def _link_disabled_heads(self) -> None:
        """spaCy skips them, but only their saved links tell whether an encoder was renamed."""
        for i, (_, encoder) in enumerate(self.components):
            if isinstance(getattr(encoder, "source", None), SharedSource):
                for name, head in self.components[i + 1 :]:
                    if name in self.disabled and listeners_in(head):
                        encoder.find_listeners(head)  # type: ignore[attr-defined]

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _new, (type(self).__bases__[-1],), vars(self)


def _announced(stream: Iterable[Doc], batch_size: int, snapshots: list[Snapshot]) -> Iterator[Doc]:
    for docs in full_batches(stream, batch_size, max(each.piece_budget for each in snapshots)):
        for snapshot in snapshots:
            snapshot.expect(docs)
        yield from docs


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
