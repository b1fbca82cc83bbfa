"""The listener: the layer through which a head reads an encoder."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal
from weakref import ref

import numpy
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Model, Shim

from ...compat.spacy_private import drop_gradients
from ...encoder.config import MAX_SIZES
from ...engine.engine import Engine
from ...engine.finite import Skips, checked_rate, is_finite, is_zero
from ...engine.output import TOKEN_VECTORS, Backprop, Output, Rows, View
from ...errors import ListenersError, check_flag, check_int, check_number
from .find import listeners_of
from .link import Link, LinkState, link_of
from .steps import bad_pooling, learned_map, pool_pieces, scalar_weighting
from .transformer import nodes_of

Kind = Literal["last_layer", "scalar_weighting", "layers", "document"]


def listener(
    kind: Kind,
    upstream: str,
    pooling: Any,
    grad_factor: float,
    width: int | None,
    linear_map: bool = False,
    n_layers: int | None = None,
) -> Model:
    """A layer that gives `[tokens, width]` for each document, or for "layers" a list of those.

    The kind "document" gives one `[documents, width]`, and its `pooling` is "start" or "mean".
    With `linear_map`, a learned map gives the `width` and `n_layers` that the head expects.
    """
    check_flag("linear_map", linear_map)
    check_number("grad_factor", grad_factor, -1e6, 1e6)
    if width is not None:
        check_int("width", width, 1, MAX_SIZES["intermediate_width"])
    steps = [scalar_weighting()] if kind == "scalar_weighting" else []
    rows: Rows = "tokens"
    if kind == "document":
        if pooling not in ("start", "mean"):
            raise ListenersError(f'`pooling` is {pooling!r}. Write "start" or "mean".')
        rows = pooling
    elif pooling is not None and not isinstance(pooling, Model):
        raise bad_pooling(pooling)
    elif pooling is not None and pooling.name != "reduce_mean":
        # The engine takes the mean itself. Any other reduction needs a row for each piece.
        rows = "pieces"
        steps.append(pool_pieces(pooling))
    if n_layers is not None:
        check_int("n_layers", n_layers, 1, MAX_SIZES["n_layers"])
        if not linear_map:
            raise ListenersError("`n_layers` needs linear_map = true. Set that, or leave it out.")
    if linear_map:
        steps.append(learned_map(width, n_layers and n_layers + 1))
    link = Link(upstream, View(kind in ("scalar_weighting", "layers"), rows), grad_factor)
    return Model(
        f"{kind}_listener",
        forward,
        init=init,
        dims={"nO": width, "encoder_width": None, "encoder_layers": None},
        layers=steps,
        shims=[HeadShim()],
        attrs={"link": link, "each_layer": kind == "layers"},
    )


def map_in(listener: Model) -> Any:
    """The listener's `linear_map` layer, or `None`."""
    return next((layer for layer in listener.layers if layer.name == "linear_map"), None)


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Any, Callable]:
    link = link_of(model)
    engine = link.resolve(is_train=is_train)
    if message := misfit(model, engine):
        raise ListenersError(message)
    if is_held := engine is link.copy:
        link.announce_copy()
    reader = engine if is_held else link
    outputs, backprop = engine.read(model.ops, docs, link.view, reader, train=is_train)
    return to_vectors(model, engine, outputs, backprop, is_train)


def to_vectors(
    model: Model, engine: Engine, outputs: list[Output], teach: Backprop, is_train: bool
) -> tuple[Any, Callable]:
    """Turn an encoder's output into what the head gets, and the head's gradient back."""
    link = link_of(model)
    if is_train:
        engine.check_trainable()
    else:
        link.warn_of_mismatch(engine)
    ops, each_layer = model.ops, model.attrs["each_layer"]
    shapes = [output.rows.shape for output in outputs]
    vectors: list[Any] = []
    callbacks: list[list[Callable]] = []
    for output in outputs:
        callbacks.append([])
        if output.rows.shape[1]:
            for layer in model.layers:
                output, callback = layer(output, is_train)
                if is_train:
                    callbacks[-1].append(callback)
            rows = output.rows
        else:
            n_outputs = (map_in(model) and map_in(model).get_dim("n_outputs")) or len(output.rows)
            rows = ops.alloc3f(n_outputs, 0, model.get_dim("nO"))
        vectors.append(list(rows) if each_layer else rows[0])

    def backprop(d_vectors: Any) -> list[Doc]:
        gradients = []
        d_docs = d_vectors[:, None] if link.view.is_document else d_vectors
        for d_doc, shape, doc_callbacks in zip(d_docs, shapes, callbacks, strict=True):
            if shape[1]:
                gradient = ops.xp.ascontiguousarray(ops.xp.stack(d_doc if each_layer else [d_doc]))
                for callback in reversed(doc_callbacks):
                    gradient = callback(gradient)
                gradients.append(gradient)
            else:
                gradients.append(ops.alloc3f(*shape))
        is_silent = is_zero(*gradients)
        # A head whose last layer starts at zero passes no gradient down at first, but it learns.
        learns = not (is_silent and is_zero(*model.shims[0].gradients()))  # type: ignore[attr-defined]
        if learns and (link.state is not LinkState.HOLDING or is_finite(*gradients)):
            link.learn_from(engine)
        factor = link.grad_factor
        teach([] if is_silent or not factor else [each * factor for each in gradients])
        return []

    if link.view.is_document:
        return ops.xp.concatenate([ops.alloc2f(0, model.get_dim("nO")), *vectors]), backprop
    return vectors, backprop


def init(model: Model, X: list[Doc] | None = None, Y: Any = None) -> None:
    link = link_of(model)
    engine = link.resolve(is_train=True)
    engine.initialize()  # spaCy doesn't initialize an encoder that is in `frozen_components`.
    if engine is not link.copy:
        link.follow(engine)
    link.has_never_learned = True
    init_for(model, engine)


def init_for(model: Model, engine: Engine) -> None:
    """Size the listener for an encoder, and record the sizes that the head will depend on."""
    if message := misfit(model, engine):
        raise ListenersError(message)
    config = engine.snapshot.encoder.config
    n_layers = config.n_layers + 1 if link_of(model).view.all_layers else 1
    sample = Output(model.ops.alloc3f(n_layers, 1, config.width), numpy.ones(1, numpy.int64))
    for layer in model.layers:
        sample = layer.initialize(X=sample).predict(sample)
    width = sample.rows.shape[-1]
    if model.maybe_get_dim("nO") not in (None, width):
        raise ListenersError(
            f"A listener has width = {model.get_dim('nO')}, but its encoder gives vectors of "
            f"width {width}. Correct `width`, or leave it out."
        )
    model.set_dim("nO", width)
    model.set_dim("encoder_width", config.width)
    if n_layers > 1:
        model.set_dim("encoder_layers", config.n_layers)


def misfit(model: Model, engine: Engine) -> str | None:
    """A message, if the encoder has other sizes than the listener was initialized for."""
    for dim, size in ("encoder_width", "width"), ("encoder_layers", "n_layers"):
        found = engine.has_weights and getattr(engine.snapshot.encoder.config, size)
        if found and model.maybe_get_dim(dim) not in (None, found):
            return (
                f"The component {link_of(model).head!r} was trained on an encoder with "
                f"{size} = {model.get_dim(dim)}, and now listens to one with {size} = {found}. "
                "Source it from a pipeline that has its encoder, or initialize and train it anew."
            )
    return None


class HeadShim(Shim):
    """Guards the steps of a listener's head. Thinc announces a model's step only to its shims."""

    def __init__(self) -> None:
        super().__init__(None)
        self._pipeline: Any = lambda: None
        self._link = Link("*", TOKEN_VECTORS, 0)
        self._skips = Skips()

    def place(self, nlp: Language, link: Link) -> None:
        """Give the shim its listener's link and pipeline. A weak reference avoids a cycle."""
        self._pipeline, self._link = ref(nlp), link

    @property
    def head(self) -> Any:
        nlp = self._pipeline()
        return nlp and dict(nlp.components).get(self._link.head)

    def gradients(self) -> list[Any]:
        """The gradients of the head's own parameters."""
        return [node.get_grad(name) for node in nodes_of(self.head) for name in node.grad_names]

    def use_params(self, params: dict) -> AbstractContextManager:  # type: ignore[override]
        """A held copy is no layer of the head, so Thinc reaches it only through this shim."""
        return self._link.copy.use_params(params) if self._link.copy else nullcontext()

    def finish_update(self, optimizer: Any) -> None:
        """Thinc steps the head's own parameters next. Only a finite gradient may move them."""
        checked_rate(optimizer)
        gradients = self.gradients()
        skipped = not is_finite(*gradients)
        if skipped or is_zero(*gradients):
            for node in nodes_of(self.head):
                drop_gradients(node)
        else:  # The gradient may have come from another process, without passing the listener.
            for listener in listeners_of(self.head):
                if engine := listener.link.shared or listener.engine:
                    listener.link.learn_from(engine)
        self._skips.note(skipped=skipped, whose=f"the component {self._link.head!r}")

    def to_device(self, device_type: str, device_id: int) -> None:
        pass

    def to_bytes(self) -> bytes:
        return b""

    def from_bytes(self, data: bytes) -> "HeadShim":
        return self

    def __reduce__(self) -> tuple:
        """A copied shim belongs to no pipeline until its head is wired."""
        return HeadShim, ()
