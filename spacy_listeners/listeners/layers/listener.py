"""The layer that stands in a head in the place of an encoder."""

from collections.abc import Callable
from typing import Any, Literal

import numpy
from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d

from ...encoder.config import MAX_SIZES, EncoderConfig
from ...engine.engine import Engine, discard
from ...engine.finite import is_finite, is_zero
from ...engine.output import Backprop, Output, Rows, View
from ...errors import ListenersError, check_flag, check_int, check_number
from .head import HeadShim
from .linear_map import linear_map
from .link import Link, Stated, link_of
from .pooling import bad_pooling, pool_pieces
from .scalar_weighting import scalar_weighting

Kind = Literal["last_layer", "scalar_weighting", "layers", "document"]


def listener(
    kind: Kind,
    upstream: str,
    pooling: Any,
    grad_factor: float,
    width: int | None,
    mapped: bool,
    n_layers: int | None,
) -> Model:
    """A layer that gives `[tokens, width]` for each document, or for "layers" a list of those.

    The kind "document" gives one `[documents, width]`, and its `pooling` is "start" or "mean".
    If it is `mapped`, it gives the output of an encoder with any `width` and `n_layers`.
    """
    check_flag("linear_map", mapped)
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
        if not mapped:
            raise ListenersError("`n_layers` needs linear_map = true. Set that, or leave it out.")
    if mapped:
        steps.append(linear_map(width, n_layers and n_layers + 1))
    link = Link(Stated(upstream, View(kind in ("scalar_weighting", "layers"), rows), grad_factor))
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
    source = link.resolve(is_train=is_train)
    engine, ops, view = source.engine, source.model.ops, link.stated.view
    check_fit(model, engine.snapshot.encoder.config)
    backprop: Backprop
    if source is link.wiring.held:
        link.announce_copy()
        outputs, backprop = engine.predict(ops, docs, view, engine), discard
    else:
        outputs, backprop = engine.read(ops, docs, view, link, train=is_train)
    return to_vectors(model, engine, outputs, backprop, is_train)


def to_vectors(
    model: Model, engine: Engine, outputs: list[Output], teach: Backprop, is_train: bool
) -> tuple[Any, Callable]:
    """Turn an encoder's output into what the head gets, and the head's gradient back."""
    link = link_of(model)
    link.check_state(engine, is_train)

    def backprop_encoder(gradients: list) -> None:
        is_silent = is_zero(*gradients)
        # A last layer that starts at zero passes nothing down at first, though it learns.
        learns = not (is_silent and is_zero(*model.shims[0].gradients()))  # type: ignore[attr-defined]
        if learns and (not link.wiring.held or is_finite(*gradients)):
            link.learn_from(engine)
        factor = link.stated.grad_factor
        teach([] if is_silent or not factor else [each * factor for each in gradients])

    if link_of(model).stated.view.is_document:
        return _to_document_vectors(model, outputs, backprop_encoder, is_train)
    xp = model.ops.xp
    each_layer = model.attrs["each_layer"]
    shapes = [output.rows.shape for output in outputs]
    vectors: list[Any] = []
    callbacks: list[list[Callable]] = []
    for output in outputs:
        callbacks.append([])
        if len(output.lengths):
            for layer in model.layers:
                output, callback = layer(output, is_train)
                if is_train:
                    callbacks[-1].append(callback)
            rows = output.rows
        else:
            n_outputs = (map_in(model) and map_in(model).get_dim("n_outputs")) or len(output.rows)
            rows = model.ops.alloc3f(n_outputs, 0, model.get_dim("nO"))
        vectors.append(list(rows) if each_layer else rows[0])

    def backprop(d_vectors: list) -> list[Doc]:
        gradients = []
        for d_doc, shape, doc_callbacks in zip(d_vectors, shapes, callbacks, strict=True):
            if shape[1]:
                gradient = xp.ascontiguousarray(xp.stack(d_doc if each_layer else [d_doc]))
                for callback in reversed(doc_callbacks):
                    gradient = callback(gradient)
                gradients.append(gradient)
            else:
                gradients.append(model.ops.alloc3f(*shape))
        backprop_encoder(gradients)
        return []

    return vectors, backprop


def _to_document_vectors(
    model: Model, outputs: list[Output], backprop_encoder: Backprop, is_train: bool
) -> tuple[Floats2d, Callable]:
    none = model.ops.alloc3f(1, 0, model.get_dim("encoder_width"))
    rows = model.ops.xp.concatenate([none, *(output.rows for output in outputs)], axis=1)
    joined = Output(rows, numpy.ones(0, numpy.int64))
    if mapping := map_in(model):
        joined, backprop_mapping = mapping(joined, is_train)

    def backprop(d_vectors: Any) -> list[Doc]:
        if mapping:
            d_vectors = backprop_mapping(model.ops.as_contig(d_vectors[None]))[0]
        backprop_encoder(list(d_vectors[:, None, None]))
        return []

    return joined.rows[0], backprop


def init(model: Model, X: list[Doc] | None = None, Y: Any = None) -> None:
    link = link_of(model)
    source = link.resolve(is_train=True)
    source.model.initialize()  # spaCy doesn't, for an encoder in `frozen_components`.
    if source is not link.wiring.held:
        link.join(source.engine)
    link.wiring.is_new = True
    init_for(model, source.engine.snapshot.encoder.config)


def init_for(model: Model, config: EncoderConfig) -> None:
    """Size the listener for an encoder, and record the sizes that the head will depend on."""
    check_fit(model, config)
    n_layers = config.n_layers + 1 if link_of(model).stated.view.all_layers else 1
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


def check_fit(model: Model, config: EncoderConfig) -> None:
    """Refuse an encoder of other sizes than the listener was initialized for."""
    for dim, what, found in (
        ("encoder_width", "width", config.width),
        ("encoder_layers", "n_layers", config.n_layers),
    ):
        if model.maybe_get_dim(dim) not in (None, found):
            raise ListenersError(
                f"The component {link_of(model).wiring.head!r} was trained on an encoder with "
                f"{what} = {model.get_dim(dim)}, and now listens to one with {what} = {found}. "
                "Source it from a pipeline that has its encoder, or initialize and train it anew."
            )
