"""The `shared_encoder` component."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import srsly
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Model, Optimizer
from thinc.layers.residual import init as init_residual
from thinc.types import Floats2d

from ..engine.output import TOKEN_VECTORS
from ..errors import ListenersError
from ..pipeline.vectors import KEPT_VIEWS, keep_output, use_contextual_similarity
from .batches import full_batches
from .checks import check_heads, warn_of_sentence_model
from .host import host
from .layers.find import listening
from .layers.link import Link, link_of
from .layers.source import Source
from .layers.transformer import is_transformer, nodes_of
from .replace import wrap_block, wrap_listener

FILENAME = "encoder.safetensors"


class SharedEncoder(TrainablePipe):
    """Encodes each document once for the listeners in the components after it."""

    def __init__(self, nlp: Language, model: Model, name: str, keep: str | None) -> None:
        if keep not in (None, *KEPT_VIEWS):
            raise ListenersError(f"`keep` is {keep!r}. Write null, or: {', '.join(KEPT_VIEWS)}.")
        if not is_transformer(model):
            raise ListenersError(
                f"The model of {name!r} must be spacy-listeners.PretrainedTransformer.v1 or "
                "spacy-listeners.Transformer.v1, without `wrapped_listener`."
            )
        # Set before the listeners, so that a deep copy meets the source before their links.
        self.source = Source(model, name)
        self.vocab = nlp.vocab
        self.model = model
        self.name = name
        self.keep = keep
        self.cfg: dict[str, Any] = {}
        self._listener_map: dict[str, list[Model]] = {}
        self._spares_tensor = False
        model.attrs.update(replace_listener=wrap_listener, replace_listener_cfg=wrap_block)
        host(nlp)

    # What spaCy expects of a component that has listeners. They are linked in `wiring`.

    @property
    def listener_map(self) -> dict[str, list[Model]]:
        linked = {
            head: [each for each in listeners if link_of(each).wiring.source is self.source]
            for head, listeners in self._listener_map.items()
        }
        return {head: listeners for head, listeners in linked.items() if listeners}

    @listener_map.setter
    def listener_map(self, value: dict[str, list[Model]]) -> None:
        self._listener_map = value

    @property
    def listeners(self) -> list[Model]:
        return [each for listeners in self.listener_map.values() for each in listeners]

    @property
    def listening_components(self) -> list[str]:
        return list(self.listener_map)

    def find_listeners(self, component: Any) -> None:
        # The listeners of spaCy's own tok2vec read `doc.tensor`, so it must stay theirs.
        self._spares_tensor |= any(node.name == "tok2vec-listener" for node in nodes_of(component))
        if listeners := [each.layer for each in listening(component)]:
            self._listener_map[component.name] = listeners
            _size_residuals_by_input(component.model)

    def add_listener(self, listener: Model, component_name: str) -> None:
        link_of(listener).attach(self.source)
        self._listener_map.setdefault(component_name, []).append(listener)

    def remove_listener(self, listener: Model, component_name: str) -> bool:
        if linked := link_of(listener).wiring.source is self.source:
            link_of(listener).attach(None)
        return linked

    # Predicting and training

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]],
        *,
        nlp: Language | None = None,
        texts: Callable[[Any], Iterable[Example]] | None = None,
    ) -> None:
        """`texts` is a corpus reader. `trim_to` keeps its pieces, beside those of the examples."""

        def docs() -> Iterator[Doc]:
            yield from (example.predicted for example in get_examples())
            yield from (example.predicted for example in (texts(nlp) if texts else ()))

        if nlp is not None:
            check_heads(nlp)
        is_new = not self.source.engine.has_weights
        self.source.engine.initialize(docs())
        self.model.initialize()
        if is_new and not self.listeners and not self.keep:
            warn_of_sentence_model(self.source.engine.settings.origin)

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Encode in batches that fill a pack, however small `batch_size` is."""
        engine = self.source.engine
        # Without weights, `predict` raises the error, where spaCy's error handler gets it.
        budget = engine.snapshot.piece_budget if engine.has_weights else 0
        for docs in full_batches(stream, batch_size, budget):
            if len(docs) > batch_size and self._try_together(docs):
                yield from docs
            else:  # An error handler gets, and may drop, only the batches that were asked for.
                yield from super().pipe(docs, batch_size=batch_size)

    def _try_together(self, docs: list[Doc]) -> bool:
        try:
            self.set_annotations(docs, self.predict(docs))
        except Exception:
            return False
        return True

    def predict(self, docs: Iterable[Doc]) -> list[Floats2d]:
        """Each document's token vectors. What the listeners need is left for them to take."""
        docs = list(docs)
        engine, ops = self.source.engine, self.model.ops
        if self.keep:  # This is set here, because pickling loses an engine's readers.
            engine.readers[self] = KEPT_VIEWS[self.keep]
        outputs = engine.predict(ops, docs, TOKEN_VECTORS, engine)
        if self.keep:
            kept = engine.predict(ops, docs, KEPT_VIEWS[self.keep], self)
            for doc, output in zip(docs, kept, strict=True):
                keep_output(doc, output, engine.snapshot.windower)
        return [output.rows[0] for output in outputs]

    def set_annotations(self, docs: Sequence[Doc], vectors: Sequence[Any]) -> None:
        for doc, tensor in zip(docs, vectors, strict=True):
            if not (self._spares_tensor and doc.tensor.size):
                doc.tensor = tensor.copy()  # Later components may edit it before a listener reads.
        use_contextual_similarity(docs)

    def finish_doc(self, doc: Doc) -> Doc:
        use_contextual_similarity([doc])
        return doc

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        """Open a batch for the listeners to read and report to.

        `drop` is the heads' dropout. The encoder's is set in its model block.
        """
        validate_examples(examples, "SharedEncoder.update")
        totals = {} if losses is None else losses
        name = self.name
        totals.setdefault(name, 0.0)

        def add_loss(loss: float) -> None:
            totals[name] += loss

        engine = self.source.engine
        docs = [example.predicted for example in examples]
        links = [reader for reader in engine.readers if isinstance(reader, Link)]
        is_taught = any(link.stated.grad_factor for link in links)
        engine.open_batch(self.model.ops, docs, links if is_taught else [], add_loss)
        if sgd not in (None, False):
            self.finish_update(sgd)
        return totals

    # Saving

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        Path(path).mkdir(exist_ok=True)
        self.model.shims[0].to_disk(Path(path) / FILENAME)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "SharedEncoder":
        self.model.shims[0].from_disk(Path(path) / FILENAME)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        return srsly.msgpack_dumps(self.model.shims[0].to_bytes())

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "SharedEncoder":
        try:
            chunks = srsly.msgpack_loads(data)
        except ValueError as error:
            raise ListenersError(
                f"The saved bytes of {self.name!r} are damaged. Restore them from a good copy."
            ) from error
        self.model.shims[0].from_bytes(chunks)
        return self


def shared_encoders(nlp: Language) -> dict[str, SharedEncoder]:
    return {name: pipe for name, pipe in nlp.components if isinstance(pipe, SharedEncoder)}


def _size_residuals_by_input(head: Model) -> None:
    """Thinc sizes a residual layer of unknown width by the labels, which breaks entity_linker."""
    for node in head.walk():
        if node.init is init_residual:
            node.init = _init_residual_by_input


def _init_residual_by_input(model: Model, X: Any = None, Y: Any = None) -> None:
    init_residual(model, X=X, Y=Y if X is None else X)
