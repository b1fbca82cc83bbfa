"""The `shared_encoder` component."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import srsly
from spacy import ty
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Model, Optimizer
from thinc.layers.residual import init as init_residual
from thinc.types import Floats2d

from ..engine.origin import Origin, Pretrained
from ..engine.output import TOKEN_VECTORS
from ..engine.plan import full_batches
from ..errors import ListenersError, ListenersWarning
from ..pipeline.vectors import KEPT_VIEWS, keep_output, use_contextual_similarity
from .host import host
from .layers.find import listening
from .layers.link import Link, link_of
from .layers.transformer import get_engine, is_transformer, nodes_of
from .replace import wrap_block, wrap_listener

FILENAME = "encoder.safetensors"
OTHER_PLUGINS_LISTENERS = ("tok2vec-listener", "transformer-listener")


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
        self.engine = get_engine(model)
        self.engine.name = name
        self.vocab = nlp.vocab
        self.model = model
        self.name = name
        self.keep = keep
        self.cfg: dict[str, Any] = {}
        self._listener_map: dict[str, list[Model]] = {}
        self._spares_tensor = False
        model.attrs.update(replace_listener=wrap_listener, replace_listener_cfg=wrap_block)
        host(nlp)

    # What spaCy expects of a component that has listeners. `wiring.py` does the linking.

    @property
    def listener_map(self) -> dict[str, list[Model]]:
        linked = {
            head: [each for each in listeners if link_of(each).shared is self.engine]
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
        # Listeners of spaCy's own tok2vec read `doc.tensor`, so we must not overwrite that.
        self._spares_tensor |= any(node.name == "tok2vec-listener" for node in nodes_of(component))
        if listeners := [each.layer for each in listening(component)]:
            self._listener_map[component.name] = listeners
            _size_residuals_by_input(component.model)

    def add_listener(self, listener: Model, component_name: str) -> None:
        link_of(listener).attach(self.engine)
        self._listener_map.setdefault(component_name, []).append(listener)

    def remove_listener(self, listener: Model, component_name: str) -> bool:
        if linked := link_of(listener).shared is self.engine:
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
        is_new = not self.engine.has_weights
        self.engine.initialize(docs())
        self.model.initialize()
        if is_new and not self.listeners and not self.keep:
            _warn_of_sentence_model(self.engine.settings.origin)

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Encode in batches that fill a pack, however small `batch_size` is."""
        # Without weights, `predict` raises the error, where spaCy's error handler gets it.
        budget = self.engine.snapshot.piece_budget if self.engine.has_weights else 0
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
        """Each document's token vectors. The engine stores each listener's output too."""
        docs = list(docs)
        engine, ops = self.engine, self.model.ops
        if self.keep:  # Register on each call, because pickling loses an engine's readers.
            engine.readers[self] = KEPT_VIEWS[self.keep]
        outputs, _ = engine.read(ops, docs, TOKEN_VECTORS, engine)
        if self.keep:
            kept, _ = engine.read(ops, docs, KEPT_VIEWS[self.keep], self)
            for doc, output in zip(docs, kept, strict=True):
                keep_output(doc, output, engine.snapshot.windower)
        return [output.rows[0] for output in outputs]

    def set_annotations(self, docs: Sequence[Doc], vectors: Sequence[Any]) -> None:
        for doc, tensor in zip(docs, vectors, strict=True):
            if not (self._spares_tensor and doc.tensor.size):
                doc.tensor = tensor.copy()  # A listener must not see later edits to the tensor.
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

        `drop` is the heads' dropout. The encoder's dropout is set in its model block.
        """
        validate_examples(examples, "SharedEncoder.update")
        totals = {} if losses is None else losses
        totals.setdefault(self.name, 0.0)

        def add_loss(loss: float) -> None:
            totals[self.name] += loss

        docs = [example.predicted for example in examples]
        links = [reader for reader in self.engine.readers if isinstance(reader, Link)]
        is_taught = any(link.grad_factor for link in links)
        self.engine.open_batch(self.model.ops, docs, links if is_taught else [], add_loss)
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


def check_heads(nlp: Language) -> None:
    """Refuse a head whose listener cannot give it what it needs."""
    has_other_encoder = any(
        isinstance(pipe, ty.ListenedToComponent)
        and nlp.get_pipe_meta(name).factory != "shared_encoder"
        for name, pipe in nlp.components
    )
    configs = nlp.config.interpolate()["components"]
    for name, pipe in nlp.components:
        foreign = [node.name for node in nodes_of(pipe) if node.name in OTHER_PLUGINS_LISTENERS]
        if foreign and not has_other_encoder:
            raise ListenersError(
                f"The component {name!r} has a {foreign[0]}, which cannot read a shared_encoder "
                "and would give zeros. Write @architectures = "
                '"spacy-listeners.LastLayerListener.v1" in its `tok2vec` block.'
            )
        if nodes_of(pipe):
            _check_rows(name, configs[name].get("model", {}))


def _check_rows(name: str, block: dict[str, Any]) -> None:
    """Refuse a listener that doesn't give token vectors in one of spaCy's own architectures."""
    if not block.get("@architectures", "").startswith("spacy."):
        return
    tok2vec = block.get("tok2vec", {})
    listener = (tok2vec.get("wrapped_listener") or tok2vec).get("@architectures", "")
    if listener.startswith("spacy-listeners.LayersListener."):
        raise ListenersError(
            f"The component {name!r} needs one vector for each token, and a LayersListener "
            "gives one for each layer. Write @architectures = "
            '"spacy-listeners.ScalarWeightingListener.v1" to mix the layers.'
        )
    if listener.startswith("spacy-listeners.DocumentListener."):
        raise ListenersError(
            f"The component {name!r} needs one vector for each token, and a DocumentListener "
            'gives one for each document. Write @architectures = "spacy-listeners.'
            'LastLayerListener.v1", or to classify texts make the model '
            '"spacy-listeners.TextClassifier.v1".'
        )


def _warn_of_sentence_model(origin: Origin) -> None:
    """Warn if a sentence model is used without heads, as its user probably wants `doc.vector`."""
    from ..encoder.hub import CheckpointFiles

    if not isinstance(origin, Pretrained) or origin.name is None:
        return
    if CheckpointFiles(origin.name, origin.revision).find("modules.json"):
        warnings.warn(
            f"{origin.name!r} is a sentence-transformers model. Its pooling is left out, so "
            "`doc.vector` is not its embedding. To get that, run `listeners import` on it.",
            ListenersWarning,
            stacklevel=2,
        )


def _size_residuals_by_input(head: Model) -> None:
    """Thinc sizes a residual layer of unknown width by the labels, which breaks entity_linker."""
    for node in head.walk():
        if node.init is init_residual:
            node.init = _init_residual_by_input


def _init_residual_by_input(model: Model, X: Any = None, Y: Any = None) -> None:
    init_residual(model, X=X, Y=Y if X is None else X)
