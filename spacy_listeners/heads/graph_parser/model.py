"""The parser's network. One layer gives each token six vectors, and three scorers read those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from thinc.api import Model

from ...encoder.config import MAX_SIZES
from ...errors import check_int
from ..dense import Inputs, dense, native_way, product
from ..token_tagger.model import FEATURE_TABLE, init_reader, read_tokens
from ..words import N_GAPS, Words
from .trees import offset_ids

N_OFFSETS = 49
"""Offsets from -24 to 24 between a word and its head each have their own parameters."""
GOES_ON, NEW_SENTENCE, JOINS = range(3)
"""How a word follows the one before it. One that joins it is a part of the same word."""


class Roles(NamedTuple):
    """Each token's vectors, `[tokens, width]` each. They are views of one array."""

    query: Any
    key: Any
    dependent: Any
    head: Any
    after: Any
    before: Any

    @classmethod
    def of(cls, model: Model, rows: Any) -> "Roles":
        width = model.get_dim("width")
        ends = [width, 2 * width, 3 * width, 4 * width, 4 * width + width // 2]
        return cls(*model.ops.xp.split(rows, ends, axis=1))


def graph_parser(tok2vec: Model, width: int) -> Model[list[Doc], Any]:
    """Gives one array for `Roles.of`, with a row for each token of all documents."""
    check_int("hidden_width", width, 2, MAX_SIZES["intermediate_width"])
    layers = [
        tok2vec,
        dense(FEATURE_TABLE, 4 * width + width // 2 * 2),
        dense((N_GAPS, width // 2), 3),
        dense((N_OFFSETS, width)),
    ]
    dims, params = {"width": width}, {"offset_scores": None}
    return Model("graph_parser", forward, init=init, layers=layers, dims=dims, params=params)


def forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Any, Callable]:
    return read_tokens(model.layers[0], model.layers[1], docs, is_train)


def init(model: Model, X: list[Doc], Y: list[Any]) -> None:
    tok2vec, reader, boundaries, relations = model.layers
    init_reader(tok2vec, reader, X)
    # Queries and keys start small, so that no arc starts as all but certain.
    weights: Any = reader.get_param("W")
    weights[: 2 * model.get_dim("width")] *= model.get_dim("width") ** -0.25 / 2
    relations.set_dim("nO", Y[0].shape[1])
    for layer in (boundaries, relations):
        layer.initialize().set_param("W", layer.get_param("W") * 0.1)
    boundaries.set_param("b", model.ops.asarray1f([0, -2.5, -4]))
    distances = abs(numpy.arange(N_OFFSETS) - N_OFFSETS // 2)
    model.set_param("offset_scores", model.ops.asarray1f(-numpy.log1p(distances)))


def score_boundaries(
    model: Model, roles: Roles, words: Words, is_train: bool
) -> tuple[Any, Callable]:
    """Logits `[words, 3]` for how each word follows the one before it.

    The callback takes their gradient, and gives those of `roles.after` and `roles.before`.
    """
    lookups = (roles.after, words.rows), (roles.before, numpy.roll(words.rows, 1))
    return _score_pairs(model, model.layers[2], words.gaps, lookups, is_train)


def score_relations(
    model: Model, roles: Roles, rows: NDArray, heads: NDArray, is_train: bool
) -> tuple[Any, Callable]:
    """Logits `[words, labels]`, for words with the tokens `rows` and the words `heads` as heads.

    The callback takes their gradient, and gives those of `roles.dependent` and `roles.head`.
    """
    ids = offset_ids(heads - numpy.arange(len(heads)), N_OFFSETS)
    lookups = (roles.dependent, rows), (roles.head, rows[heads])
    return _score_pairs(model, model.layers[3], ids, lookups, is_train)


def _score_pairs(
    model: Model, layer: Model, ids: NDArray, lookups: tuple, is_train: bool
) -> tuple[Any, Callable]:
    tables = [(table, rows[:, None]) for table, rows in lookups]
    logits, backprop = layer(
        Inputs(ids[:, None], (), tables, native_way(model.layers[0])), is_train
    )
    return logits, lambda d_logits: backprop(d_logits)[1]


def score_arcs(model: Model, queries: Any, keys: Any, sentences: NDArray) -> tuple[Any, Callable]:
    """Logits `[words, words]` for each word's head, among some whole sentences. For training.

    sentences: The number of each word's sentence.
    The callback takes the logits' gradient, and gives those of `queries` and `keys`.
    """
    ops: Any = model.ops
    words, numbers = ops.xp.arange(len(sentences)), ops.xp.asarray(sentences)
    ids = offset_ids(words - words[:, None], N_OFFSETS)
    logits = product(queries, keys.T) + model.get_param("offset_scores")[ids]
    logits[numbers != numbers[:, None]] = -1e4

    def backprop(d_logits: Any) -> tuple[Any, Any]:
        d_offsets = ops.xp.bincount(ids.ravel(), d_logits.ravel(), N_OFFSETS)
        model.inc_grad("offset_scores", d_offsets.astype("float32"))
        return product(d_logits, keys), product(d_logits.T, queries)

    return logits, backprop
