"""A linear layer over each token's vector and the shapes of the words around it."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
from spacy.tokens import Doc
from thinc.api import Model
from thinc.types import Floats2d

from ...errors import ListenersError
from ..dense import Inputs, dense, native_way
from ..words import N_GAPS, feature_ids

FEATURE_TABLE = 2048, 64


def token_tagger(tok2vec: Model) -> Model[list[Doc], list[Floats2d]]:
    """As `spacy.Tagger.v2`, gives `[tokens, labels]`: probabilities in training, else logits."""
    return Model("token_tagger", forward, init=init, layers=[tok2vec, dense(FEATURE_TABLE)])


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[list[Floats2d], Callable]:
    tok2vec, output = model.layers
    logits, backprop = read_tokens(tok2vec, output, docs, is_train)
    scores = _split(model.ops.softmax(logits) if is_train else logits, docs)
    return scores, lambda d_logits: backprop(model.ops.xp.concatenate(d_logits))


def init(model: Model, X: list[Doc], Y: list[Floats2d]) -> None:
    tok2vec, output = model.layers
    output.set_dim("nO", Y[0].shape[1])
    init_reader(tok2vec, output, X)
    output.set_param("W", output.get_param("W") * 0.1)


def read_tokens(
    tok2vec: Model, layer: Model, docs: list[Doc], is_train: bool
) -> tuple[Floats2d, Callable]:
    """Apply a `dense` layer to all tokens of the documents. Gives `[tokens, outputs]`."""
    vectors, backprop_tok2vec = tok2vec(docs, is_train)
    ids = feature_ids(docs, layer.get_dim("n_rows"))
    outputs, backprop = layer(Inputs(ids, vectors, native=native_way(tok2vec)), is_train)
    return outputs, lambda d_outputs: backprop_tok2vec(_split(backprop(d_outputs)[0], docs))


def init_reader(tok2vec: Model, layer: Model, docs: list[Doc]) -> None:
    """Initialize the two layers of `read_tokens`."""
    vectors = tok2vec.initialize(X=docs).predict(docs)
    if not isinstance(vectors, list) or getattr(vectors[0], "ndim", None) != 2:
        raise ListenersError(
            "This head needs one vector for each token. Write @architectures = "
            '"spacy-listeners.LastLayerListener.v1" in its `tok2vec` block.'
        )
    layer.initialize(X=Inputs(feature_ids(docs, FEATURE_TABLE[0]), vectors))
    table: Any = numpy.random.normal(0, 0.2, FEATURE_TABLE)
    table[:N_GAPS] = 0  # So a kind of gap that the corpus lacks has no effect.
    layer.set_param("E", layer.ops.asarray2f(table))


def _split(rows: Any, docs: Sequence[Doc]) -> list[Floats2d]:
    return [rows[start:end] for start, end in pairwise([0, *accumulate(map(len, docs))])]
