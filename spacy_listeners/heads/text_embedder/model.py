"""The steps of a sentence model after its pooling: dense layers, and scaling to length 1."""

from collections.abc import Callable, Sequence
from typing import Any

from spacy.tokens import Doc
from thinc.api import Linear, Model
from thinc.types import Floats2d

from ...encoder.config import MAX_SIZES
from ...errors import ListenersError, check_flag, check_int
from ..text_classifier.model import ACTIVATIONS as CLASSIFIER_ACTIVATIONS

ACTIVATIONS = {
    "identity": (lambda ops, X: X, lambda ops, dY, X, Y: dY),
    **CLASSIFIER_ACTIVATIONS,
}


def text_embedder(
    tok2vec: Model, widths: Sequence[int], activations: Sequence[str], normalize: bool
) -> Model[list[Doc], Floats2d]:
    """A layer that gives `[documents, width]`. Its `layers` are `tok2vec` and Thinc `Linear`s."""
    check_flag("normalize", normalize)
    for width in widths:
        check_int("widths", width, 1, MAX_SIZES["intermediate_width"])
    if len(activations) != len(widths) or set(activations) - ACTIVATIONS.keys():
        raise ListenersError(
            f"`activations` is {list(activations)}. For each of the {len(widths)} `widths`, write "
            f"one of: {', '.join(ACTIVATIONS)}."
        )
    return Model(
        "text_embedder",
        forward,
        init=init,
        layers=[tok2vec, *map(Linear, widths)],
        attrs={"activations": list(activations), "normalize": normalize},
    )


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    tok2vec, *dense = model.layers
    ops, normalize = model.ops, model.attrs["normalize"]
    vectors, backprop_tok2vec = tok2vec(docs, is_train)
    steps = []
    for layer, name in zip(dense, model.attrs["activations"], strict=True):
        activate, backprop_activation = ACTIVATIONS[name]
        sums, backprop_layer = layer(vectors, is_train)
        vectors = activate(ops, sums)
        steps.append((backprop_layer, backprop_activation, sums, vectors))
    if normalize:
        lengths = ops.xp.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        vectors = vectors / lengths

    def backprop(d_vectors: Floats2d) -> list[Doc]:
        if normalize:  # Only the part of the gradient across a vector changes its direction.
            along = (d_vectors * vectors).sum(axis=1, keepdims=True)
            d_vectors = (d_vectors - vectors * along) / lengths
        for backprop_layer, backprop_activation, sums, output in reversed(steps):
            d_vectors = backprop_layer(backprop_activation(ops, d_vectors, sums, output))
        return backprop_tok2vec(d_vectors)

    return vectors, backprop


def init(model: Model, X: list[Doc] | None = None, Y: Any = None) -> None:
    tok2vec, *dense = model.layers
    tok2vec.initialize(X=X)
    if X and getattr(tok2vec.predict(X[:1]), "ndim", None) != 2:
        raise ListenersError(
            "spacy-listeners.TextEmbedder.v1 needs one vector for each document. Write "
            '@architectures = "spacy-listeners.DocumentListener.v1" in its listener\'s block.'
        )
    width = tok2vec.get_dim("nO")
    for layer in dense:
        layer.set_dim("nI", width)
        width = layer.initialize().get_dim("nO")
