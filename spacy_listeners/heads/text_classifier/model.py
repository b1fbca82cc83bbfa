"""A small head that turns each document's vector into a score for each label."""

from collections.abc import Callable
from typing import Any

from spacy.tokens import Doc
from thinc.api import Linear, Model, zero_init
from thinc.types import Floats2d

from ...encoder.config import MAX_SIZES
from ...errors import ListenersError, check_flag, check_int
from ..outputs import grow_outputs

NORM_EPS = 1e-5


def _gelu_norm(ops: Any, X: Any) -> Floats2d:
    """GELU and a layer norm without parameters, as in ModernBERT's head."""
    Y = ops.gelu(X)
    return (Y - Y.mean(1, keepdims=True)) / (Y.var(1, keepdims=True) + NORM_EPS) ** 0.5


def _backprop_gelu_norm(ops: Any, dY: Any, X: Any, Y: Any) -> Floats2d:
    dY = dY - dY.mean(1, keepdims=True) - Y * (dY * Y).mean(1, keepdims=True)
    return ops.backprop_gelu(dY / (ops.gelu(X).var(1, keepdims=True) + NORM_EPS) ** 0.5, X)


# For each activation: the function of `(ops, X)`, and its backward pass of `(ops, dY, X, Y)`.
ACTIVATIONS: dict[str, tuple[Callable, Callable]] = {
    "tanh": (lambda ops, X: ops.xp.tanh(X), lambda ops, dY, X, Y: dY * (1 - Y**2)),
    "relu": (lambda ops, X: ops.relu(X), lambda ops, dY, X, Y: ops.backprop_relu(dY, Y)),
    "gelu": (lambda ops, X: ops.gelu(X), lambda ops, dY, X, Y: ops.backprop_gelu(dY, X)),
    "gelu-norm": (_gelu_norm, _backprop_gelu_norm),
}


def text_classifier(
    tok2vec: Model, exclusive_classes: bool, hidden_width: int | None, activation: str
) -> Model[list[Doc], Floats2d]:
    """A layer that gives `[documents, labels]`: a softmax if classes are exclusive, else sigmoids.

    Its `layers` are `[tok2vec, output]`, or `[tok2vec, hidden, output]` with a `hidden_width`.
    `hidden` and `output` are Thinc `Linear`s, whose `W` is `[outputs, inputs]` as in torch.
    """
    check_flag("exclusive_classes", exclusive_classes)
    if activation not in ACTIVATIONS:
        raise ListenersError(
            f"`activation` is {activation!r}. Write one of: {', '.join(ACTIVATIONS)}."
        )
    hidden = []
    if hidden_width is not None:
        check_int("hidden_width", hidden_width, 1, MAX_SIZES["intermediate_width"])
        hidden.append(Linear(hidden_width))
    return Model(
        "text_classifier",
        forward,
        init=init,
        dims={"nO": None},
        layers=[tok2vec, *hidden, Linear(init_W=zero_init)],
        attrs={
            "multi_label": not exclusive_classes,
            "activation": activation,
            "resize_output": grow_outputs,  # spaCy's `textcat.add_label` calls this.
        },
    )


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    tok2vec, *hidden, output = model.layers
    ops, multi_label = model.ops, model.attrs["multi_label"]
    activate, backprop_activation = ACTIVATIONS[model.attrs["activation"]]
    vectors, backprop_tok2vec = tok2vec(docs, is_train)
    if hidden:
        sums, backprop_hidden = hidden[0](vectors, is_train)
        vectors = activate(ops, sums)
    logits, backprop_output = output(vectors, is_train)
    scores = ops.sigmoid(logits) if multi_label else ops.softmax(logits)

    def backprop(d_scores: Floats2d) -> list[Doc]:
        # spaCy passes `scores - truths`, which is the cross-entropy's gradient for the logits.
        if not multi_label:
            # `textcat` gives all-zero truths to a document without categories, as from another
            # head's corpus. This term cancels such a row, and is zero for any other.
            d_scores = d_scores - scores * d_scores.sum(axis=1, keepdims=True)
        d_vectors = backprop_output(d_scores)
        if hidden:
            d_vectors = backprop_hidden(backprop_activation(ops, d_vectors, sums, vectors))
        return backprop_tok2vec(d_vectors)

    return scores, backprop


def init(model: Model, X: list[Doc] | None = None, Y: Floats2d | None = None) -> None:
    tok2vec, *hidden, output = model.layers
    tok2vec.initialize(X=X)
    if X and getattr(tok2vec.predict(X[:1]), "ndim", None) != 2:
        raise ListenersError(
            "spacy-listeners.TextClassifier.v1 needs one vector for each document, and its "
            "`tok2vec` gives one for each token. Write @architectures = "
            '"spacy-listeners.DocumentListener.v1" in the listener\'s block.'
        )
    if Y is not None:
        model.set_dim("nO", Y.shape[1])
    output.set_dim("nO", model.get_dim("nO"))
    width = tok2vec.get_dim("nO")
    for layer in (*hidden, output):
        layer.set_dim("nI", width)
        width = layer.initialize().get_dim("nO")
