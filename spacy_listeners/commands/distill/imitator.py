"""A component that teaches the student's encoder the vectors that a teacher's head reads."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc
from thinc.api import Model, to_numpy

from ...listeners.layers.link import link_of
from ...listeners.layers.listener import map_in
from ...listeners.layers.steps import layers_read
from .teachers import rows_of

FACTORY = "spacy_listeners_imitator"
RIDGE = 10.0
"""The least ridge penalty in fitting a map, as a number of rows that support the prior."""


class Imitator(TrainablePipe):
    """A listener with a linear map onto one target's vectors. The saved student doesn't have it.

    Its methods take the documents of lessons, whose `user_data` holds the teachers' vectors.
    """

    def __init__(self, nlp: Language, name: str, model: Model, target: int) -> None:
        self.vocab, self.name, self.model, self.target = nlp.vocab, name, model, target
        self.cfg: dict[str, Any] = {}
        self.variance = 1.0
        """The mean squared distance of the target's rows from their mean, summed over layers."""

    def fit_map(self, batches: Iterable[list[Doc]]) -> None:
        """Fit the map to the encoder as it is, by least squares on these lessons."""
        X, Y = self._pairs(batches)
        self.variance = float(Y.var(axis=1).sum()) or 1.0
        fitted = [_fit(X[i], y) for i, y in zip(layers_read(len(X), len(Y)), Y, strict=True)]
        ops: Any = self.model.ops
        for name, values in zip("Wb", zip(*fitted, strict=True), strict=True):
            map_in(self.model).set_param(name, ops.asarray_f(numpy.stack(values)))

    def normalized_map(self, batches: Iterable[list[Doc]]) -> list[Any]:
        """`W` and `b` of a map between the two sides' last layers, each after a layer norm."""
        X, Y = (
            (rows[-1] - rows[-1].mean(axis=1, keepdims=True))
            / (rows[-1].std(axis=1, keepdims=True) + 1e-6)
            for rows in self._pairs(batches)
        )
        return list(map(self.model.ops.asarray_f, _fit(X, Y)))  # type: ignore[arg-type]

    def _pairs(self, batches: Iterable[list[Doc]]) -> list[numpy.ndarray]:
        """The map's inputs and the target's vectors, `[layers, rows, width]` each."""
        inputs, truths = [], []
        for lessons in batches:
            inputs += self._map_inputs(lessons)
            truths += self._truths(lessons)
        return [numpy.concatenate(each, axis=1) for each in (inputs, truths)]

    def learn(self, lessons: Sequence[Doc], weight: float) -> None:
        """Backpropagate the squared error, as a share of the variance, times `weight`."""
        vectors, backprop = self.model.begin_update(lessons)
        errors = self._errors(vectors, lessons)
        ops: Any = self.model.ops
        scale = 2 * weight / self.variance
        if link_of(self.model).view.is_document:
            # The gradients of n tokens sum to about the square root of n. Scale a document's alike.
            rows = [
                e[0, 0] * scale * len(doc) ** 0.5 for e, doc in zip(errors, lessons, strict=True)
            ]
            backprop(ops.asarray_f(numpy.stack(rows)))
        else:
            layers = [ops.asarray_f(error * scale) for error in errors]
            backprop([list(d) if self.model.attrs["each_layer"] else d[0] for d in layers])

    def explained(self, batches: Iterable[list[Doc]]) -> float:
        """The share of the target's variance that the student reproduces on these lessons."""
        squares = n_rows = 0.0
        for lessons in batches:
            for error in self._errors(self.model.predict(lessons), lessons):
                squares, n_rows = squares + float((error**2).sum()), n_rows + error.shape[1]
        return 1 - squares / n_rows / self.variance

    def _truths(self, lessons: Sequence[Doc]) -> list[numpy.ndarray]:
        return [doc.user_data["vectors"][self.target].astype("float32") for doc in lessons]

    def _errors(self, vectors: Any, lessons: Sequence[Doc]) -> list[numpy.ndarray]:
        return [a - b for a, b in zip(rows_of(vectors), self._truths(lessons), strict=True)]

    def _map_inputs(self, lessons: list[Doc]) -> list[numpy.ndarray]:
        link = link_of(self.model)
        engine = link.resolve()
        outputs, _ = engine.read(self.model.ops, lessons, link.view, link, train=False)
        for layer in self.model.layers[:-1]:
            outputs = list(map(layer.predict, outputs))
        return [to_numpy(output.rows) for output in outputs]


@Language.factory(FACTORY)
def make_imitator(nlp: Language, name: str, model: Model, target: int) -> Imitator:
    return Imitator(nlp, name, model, target)


def _fit(X: numpy.ndarray, Y: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """`W` and `b` such that `X @ W.T + b` is near `Y`, for `[rows, width]` each."""
    x, y = (each.astype("float64") - each.mean(axis=0) for each in (X, Y))
    # For a student that starts from this teacher's layers, the prior is the identity map.
    is_near = x.shape == y.shape and ((y - x) ** 2).sum() <= (y**2).sum()
    prior = numpy.eye(x.shape[1], y.shape[1]) * is_near
    # A target with one row for each document can have fewer rows than the map has inputs.
    ridge = max(RIDGE, x.shape[1] ** 2 / len(x))
    penalty = ridge * (x.var() or 1.0) * numpy.eye(x.shape[1])
    W = prior + numpy.linalg.solve(x.T @ x + penalty, x.T @ y - (x.T @ x) @ prior)
    return W.T, Y.mean(axis=0) - X.mean(axis=0) @ W
