"""The network of the heads that read tokens: a listener, and one `dense` layer.

That layer reads each token's vector, and the shapes of the words around the token.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d

from ..errors import ListenersError
from .dense import Inputs, dense, native_way
from .words import N_GAPS, feature_ids, letter_ids

SHAPE_ROWS, LETTER_ROWS, FEATURE_WIDTH = 2048, 6144, 64
"""The table of features has rows for `feature_ids`, and in some heads more for `letter_ids`."""


def build_token_tagger(*, tok2vec: Model) -> Model[list[Doc], list[Floats2d]]:
    """As `spacy.Tagger.v2`, gives `[tokens, labels]`: probabilities in training, else logits."""
    return Model("token_tagger", forward, init=init, layers=[tok2vec, dense(None, FEATURE_WIDTH)])


def add_letter_rows(model: Model) -> None:
    """Let a `token_tagger` model that isn't initialized yet see each word's length and endings."""
    if model.name == "token_tagger" and not model.layers[1].has_dim("n_rows"):
        model.layers[1].set_dim("n_rows", SHAPE_ROWS + LETTER_ROWS)


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list[Floats2d], Callable]:
    logits, backprop = read_tokens(model, docs, is_train)
    scores = _split(model.ops.softmax(logits) if is_train else logits, docs)
    return scores, lambda d_logits: backprop(model.ops.xp.concatenate(d_logits))


def init(model: Model, X: list[Doc], Y: list[Floats2d]) -> None:
    output = model.layers[1]
    output.set_dim("nO", Y[0].shape[1])
    init_reader(model, X)
    output.set_param("W", output.get_param("W") * 0.1)


def read_tokens(model: Model, docs: list[Doc], is_train: bool) -> tuple[Floats2d, Callable]:
    """Run a model's first two layers on all tokens of the documents. Gives `[tokens, outputs]`."""
    tok2vec, layer = model.layers[:2]
    vectors, backprop_tok2vec = tok2vec(docs, is_train)
    ids = table_rows(layer, docs)
    outputs, backprop = layer(Inputs(ids, vectors, native=native_way(tok2vec)), is_train)
    return outputs, lambda d_outputs: backprop_tok2vec(_split(backprop(d_outputs)[0], docs))


def init_reader(model: Model, docs: list[Doc]) -> None:
    """Initialize the two layers of `read_tokens`."""
    tok2vec, layer = model.layers[:2]
    vectors = tok2vec.initialize(X=docs).predict(docs)
    if not isinstance(vectors, list) or getattr(vectors[0], "ndim", None) != 2:
        raise ListenersError(
            "This head needs one vector for each token. Write @architectures = "
            '"spacy-listeners.LastLayerListener.v1" in its `tok2vec` block.'
        )
    if not layer.has_dim("n_rows"):
        layer.set_dim("n_rows", SHAPE_ROWS)
    layer.initialize(X=Inputs(table_rows(layer, docs), vectors))
    table: Any = numpy.random.normal(0, 0.2, layer.get_param("E").shape)
    table[:N_GAPS] = 0  # With zeros, a kind of gap that the corpus lacks has no effect.
    layer.set_param("E", layer.ops.asarray2f(table))


def table_rows(layer: Model, docs: Sequence[Doc]) -> Any:
    """`[tokens, features]`: the rows of the layer's table that each token adds up."""
    ids = feature_ids(docs, SHAPE_ROWS)
    if layer.get_dim("n_rows") == SHAPE_ROWS:
        return ids
    return numpy.hstack([ids, SHAPE_ROWS + letter_ids(docs, LETTER_ROWS)])


def _split(rows: Any, docs: Sequence[Doc]) -> list[Floats2d]:
    return [rows[start:end] for start, end in pairwise([0, *accumulate(map(len, docs))])]
