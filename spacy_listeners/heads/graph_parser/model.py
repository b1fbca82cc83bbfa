"""The parser's network: one layer gives each token its `Roles`, which three scorers read."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from thinc.api import Model, get_array_module

from ...encoder.config import MAX_SIZES
from ...errors import check_int
from ..dense import Inputs, dense, native_way, product
from ..token_network import FEATURE_WIDTH, init_reader, read_tokens
from ..words import N_GAPS, Words
from .trees import ARC_SCALE, arc_logits, offset_ids

N_OFFSETS = 49
"""Offsets from -24 to 24 between a word and its head each have their own parameters."""
GOES_ON, NEW_SENTENCE, JOINS = range(3)
"""How a token follows the previous word: in the same sentence, in a new one, or in that word."""


class Roles(NamedTuple):
    """Each token's vectors, `[tokens, width]` each. They are views of one array."""

    query: Any
    key: Any
    to_head: Any
    to_dependent: Any
    """`query`, `key`, `to_head` and `to_dependent` score arcs: see `arc_logits`."""
    dependent: Any
    head: Any
    """`dependent` and `head` score an arc's relation."""
    after: Any
    before: Any
    """`after` and `before` score the boundary between two words."""

    @classmethod
    def of(cls, model: Model, rows: Any) -> "Roles":
        ends = list(accumulate(_widths(model.get_dim("width"))))
        return cls(*model.ops.xp.split(rows, ends[:-1], axis=1))


def _widths(width: int) -> list[int]:
    return [width, width, N_OFFSETS, N_OFFSETS, width, width, width // 2, width // 2]


def build_graph_parser(*, tok2vec: Model, hidden_width: int = 128) -> Model[list[Doc], Any]:
    """Gives one array for `Roles.of`, with a row for each token of all documents."""
    width = hidden_width
    check_int("hidden_width", width, 2, MAX_SIZES["intermediate_width"])
    layers = [
        tok2vec,
        dense(None, FEATURE_WIDTH, sum(_widths(width))),
        dense(N_GAPS, width // 2, 3),
        dense(N_OFFSETS, width),
    ]
    return Model("graph_parser", read_tokens, init=init, layers=layers, dims={"width": width})


def init(model: Model, X: list[Doc], Y: list[Any]) -> None:
    _, reader, boundaries, relations = model.layers
    init_reader(model, X)
    relations.set_dim("nO", Y[0].shape[1])
    for layer in (boundaries, relations):
        layer.initialize().set_param("W", layer.get_param("W") * 0.1)
    boundaries.set_param("b", model.ops.asarray1f([0, -2.5, -4]))
    start = Roles.of(model, reader.get_param("W").T)
    start.to_head[...] = start.to_dependent[...] = 0
    bias: Any = reader.get_param("b")
    nearness: Any = -numpy.log1p(abs(numpy.arange(N_OFFSETS) - N_OFFSETS // 2))
    Roles.of(model, bias[None]).to_head[0] = model.ops.asarray1f(nearness)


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
    """Logits `[words, labels]`. `rows` has each word's token, and `heads` each word's head word.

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


def score_arcs(roles: Roles, sentences: NDArray) -> tuple[Any, Callable]:
    """Logits `[words, words]` for each word's head, among some whole sentences. For training.

    roles: With a row for each of those words.
    sentences: The number of each word's sentence.
    The callback takes the logits' gradient, and gives those of the first four roles.
    """
    xp: Any = get_array_module(roles.query)
    logits, numbers = arc_logits(*roles[:4]), xp.asarray(sentences)
    logits[numbers != numbers[:, None]] = -1e4

    def backprop(d_logits: Any) -> list[Any]:
        words, scaled = xp.arange(len(numbers)), d_logits * ARC_SCALE
        ids, size = offset_ids(words - words[:, None], N_OFFSETS), len(words) * N_OFFSETS
        d_offsets = [
            xp.bincount((owners * N_OFFSETS + ids).ravel(), d_logits.ravel(), size)
            for owners in (words[:, None], words)
        ]
        d_vectors = product(scaled, roles.key), product(scaled.T, roles.query)
        return [*d_vectors, *(each.reshape(-1, N_OFFSETS) for each in d_offsets)]

    return logits, backprop
