"""The network of the heads that read one vector for each document: the classifier and the embedder.

Its layers are a listener, and then Thinc `Linear`s, whose `W` is `[outputs, inputs]` as in torch.
"""

from collections.abc import Callable, Sequence
from typing import Any

from spacy.tokens import Doc
from thinc.api import Linear, Model, zero_init
from thinc.types import Floats2d

from ..encoder.config import MAX_SIZES
from ..errors import ListenersError, check_flag, check_int
from .outputs import grow_outputs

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
WITH_IDENTITY = {"identity": (lambda ops, X: X, lambda ops, dY, X, Y: dY), **ACTIVATIONS}


def build_text_classifier(
    *,
    tok2vec: Model,
    exclusive_classes: bool,
    hidden_width: int | None = None,
    activation: str = "tanh",
) -> Model[list[Doc], Floats2d]:
    """Gives `[documents, labels]`: a softmax if classes are exclusive, and otherwise sigmoids."""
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
        _classify,
        init=init,
        dims={"nO": None},
        layers=[tok2vec, *hidden, Linear(init_W=zero_init)],
        attrs={
            "multi_label": not exclusive_classes,
            "activation": activation,
            "resize_output": grow_outputs,  # spaCy's `textcat.add_label` calls this.
        },
    )


def build_text_embedder(
    *,
    tok2vec: Model,
    widths: list[int] | None = None,
    activations: list[str] | None = None,
    normalize: bool = False,
) -> Model[list[Doc], Floats2d]:
    """Gives `[documents, width]`, through a layer of each width. `normalize` scales to length 1."""
    widths, activations = widths or [], list(activations or [])
    check_flag("normalize", normalize)
    for width in widths:
        check_int("widths", width, 1, MAX_SIZES["intermediate_width"])
    if len(activations) != len(widths) or set(activations) - WITH_IDENTITY.keys():
        raise ListenersError(
            f"`activations` is {activations}. For each of the {len(widths)} `widths`, write "
            f"one of: {', '.join(WITH_IDENTITY)}."
        )
    layers = [tok2vec, *map(Linear, widths)]
    attrs = {"activations": activations, "normalize": normalize}
    return Model("text_embedder", _embed, init=init, layers=layers, attrs=attrs)


def _classify(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    activations = [model.attrs["activation"]] * (len(model.layers) - 2) + ["identity"]
    logits, backprop = _run_layers(model, activations, docs, is_train)
    # spaCy passes back `scores - truths`, which is the cross-entropy's gradient for the logits.
    if model.attrs["multi_label"]:
        return model.ops.sigmoid(logits), backprop
    scores = model.ops.softmax(logits)
    # `textcat` gives all-zero truths to a document without categories, as from another head's
    # corpus. The second term cancels the gradient of such a row, and is zero for any other row.
    return scores, lambda d_scores: backprop(d_scores - scores * d_scores.sum(1, keepdims=True))


def _embed(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    vectors, backprop = _run_layers(model, model.attrs["activations"], docs, is_train)
    if not model.attrs["normalize"]:
        return vectors, backprop
    lengths = model.ops.xp.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    units = vectors / lengths
    # Only the part of the gradient that is perpendicular to a vector changes its direction.
    return units, lambda dY: backprop((dY - units * (dY * units).sum(1, keepdims=True)) / lengths)


def _run_layers(
    model: Model, activations: Sequence[str], docs: list[Doc], is_train: bool
) -> tuple[Any, Callable]:
    """Run the listener, and then each `Linear` with its activation."""
    vectors, backprop_tok2vec = model.layers[0](docs, is_train)
    steps = []
    for layer, name in zip(model.layers[1:], activations, strict=True):
        activate, backprop_activation = WITH_IDENTITY[name]
        sums, backprop_layer = layer(vectors, is_train)
        vectors = activate(model.ops, sums)
        steps.append((backprop_layer, backprop_activation, sums, vectors))

    def backprop(d_vectors: Floats2d) -> list[Doc]:
        for backprop_layer, backprop_activation, sums, output in reversed(steps):
            d_vectors = backprop_layer(backprop_activation(model.ops, d_vectors, sums, output))
        return backprop_tok2vec(d_vectors)

    return vectors, backprop


def init(model: Model, X: list[Doc] | None = None, Y: Any = None) -> None:
    tok2vec, *linears = model.layers
    tok2vec.initialize(X=X)
    if X and getattr(tok2vec.predict(X[:1]), "ndim", None) != 2:
        raise ListenersError(
            f"A {model.name} needs one vector for each document, and its `tok2vec` gives one for "
            'each token. Write @architectures = "spacy-listeners.DocumentListener.v1" in the '
            "listener's block."
        )
    if "nO" in model.dim_names:  # A classifier has an output for each label.
        if Y is not None:
            model.set_dim("nO", Y.shape[1])
        linears[-1].set_dim("nO", model.get_dim("nO"))
    width = tok2vec.get_dim("nO")
    for layer in linears:
        layer.set_dim("nI", width)
        width = layer.initialize().get_dim("nO")
