"""Training a classifier further without texts for some of its labels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.language import Language
from spacy.training import Example
from spacy.util import minibatch
from thinc.api import to_numpy

from ..heads.base import Head
from ..heads.document_network import ACTIVATIONS
from .teaching import encoded

SAMPLE_TEXTS, JUMBLED_TEXTS = 1000, 128
STAND_INS = 256
"""How many stand-in vectors a classifier learns from with each batch."""
KEPT, MOVED = 0.7, 0.5
"""How much of its vector a stand-in keeps, and how far it moves as a share of its length."""
TEMPERATURE = 2


class StandIns:
    """Vectors in place of the texts of the output layer's `rows`, which are not at hand.

    Each is a vector of the corpus that is moved along an old row, until the head would surely give
    it that label. The rows that the head finds likeliest for the vector are chosen most often,
    since their texts are the ones at risk.
    """

    def __init__(self, nlp: Language, pipe: Any, rows: list[int], texts: list[str]) -> None:
        self.random = numpy.random.default_rng(0)
        self.is_multilabel, self.output = pipe.model.attrs["multi_label"], pipe.model.layers[-1]
        self.rows = rows
        # Some encoders' vectors all lie far from zero. Texts of random words estimate their mean.
        words = sorted(filter(str.isalpha, nlp.vocab.strings))
        jumble = [" ".join(each) for each in self.random.choice(words, (JUMBLED_TEXTS, 10))]
        self.middle = _vectors(nlp, pipe, jumble).mean(axis=0)
        step = -(-len(texts) // SAMPLE_TEXTS)
        self.vectors = _vectors(nlp, pipe, texts[::step]) - self.middle
        W = to_numpy(self.output.get_param("W"))
        trained = W[abs(W).max(axis=1) > 0]  # A new label's row is still zero.
        directions = W[rows] - (0 if self.is_multilabel else trained.mean(axis=0))
        self.directions = directions / numpy.linalg.norm(directions, axis=1, keepdims=True).clip(
            1e-9
        )
        logits = to_numpy(
            self.output.predict(self.output.ops.asarray2f(self.vectors + self.middle))
        )
        self.preferences = logits[:, rows] / TEMPERATURE
        self.weight = len(rows) / (len(W) - len(rows))

    def add_gradient(self, scale: float) -> None:
        """Lower the other labels' scores on some stand-ins, as if each label had as many texts.

        scale: The weight that the corpus's batch has in the gradient.
        """
        chosen = self.random.integers(len(self.vectors), size=STAND_INS)
        vectors, preferences = self.vectors[chosen], self.preferences[chosen]
        rows = (preferences + self.random.gumbel(size=preferences.shape)).argmax(axis=1)
        lengths = numpy.linalg.norm(vectors, axis=1, keepdims=True)
        X = self.middle + KEPT * vectors + MOVED * lengths * self.directions[rows]
        ops = self.output.ops
        logits, backprop = self.output.begin_update(ops.asarray2f(X))
        gradient = ops.sigmoid(logits) if self.is_multilabel else ops.softmax(logits)
        gradient[:, self.rows] = 0
        backprop(gradient * (scale * self.weight / STAND_INS))


def _vectors(nlp: Language, pipe: Any, texts: list[str]) -> NDArray:
    """What a classifier's output layer reads for these texts, `[texts, width]`."""
    model, parts = pipe.model, []
    listener, *hidden, _ = model.layers
    for batch in minibatch(texts, 64):
        X = listener.predict(encoded(nlp, map(nlp.make_doc, batch)))
        for layer in hidden:
            X = ACTIVATIONS[model.attrs["activation"]][0](model.ops, layer.predict(X))
        parts.append(to_numpy(X))
    return numpy.concatenate(parts)


def hold_labels(
    nlp: Language, pipe: Any, lacking: set[str], examples: Sequence[Example], texts: list[str]
) -> None:
    """Keep a classifier on a frozen encoder from forgetting the labels that its corpus lacks.

    Those labels' rows of the output layer stay fixed, and so does a hidden layer. The other rows
    would still claim those labels' texts, so each step also learns from `StandIns` for the texts.

    texts: Raw text to make stand-ins from, beside that of the examples.
    """
    model = pipe.model
    *hidden, output = model.layers[1:]
    rows = [i for i, label in enumerate(pipe.labels) if label in lacking]
    kept = [(layer, slice(None)) for layer in hidden] + [(output, rows)]
    values = [(n, p, part, n.get_param(p)[part].copy()) for n, part in kept for p in "Wb"]
    examples = [each for each in examples if each.reference.cats]
    # Texts without any true label are negative examples already, so stand-ins aren't needed.
    has_negatives = not all(any(each.reference.cats.values()) for each in examples)
    pipe.finish_update = partial(_finish_update, pipe.finish_update, values)
    if not (model.attrs["multi_label"] and has_negatives):
        stand_ins = StandIns(nlp, pipe, rows, [each.text for each in examples] + texts)
        pipe.get_loss = partial(_get_loss, pipe.get_loss, stand_ins, isinstance(pipe, Head))


def _finish_update(finish_update: Any, values: list, *arguments: Any) -> None:
    finish_update(*arguments)
    for layer, name, part, value in values:
        layer.get_param(name)[part] = value


def _get_loss(get_loss: Any, stand_ins: StandIns, is_mean: bool, *arguments: Any) -> Any:
    """Add the stand-ins' gradient. Our head averages over a batch, and spaCy's head sums."""
    stand_ins.add_gradient(1 if is_mean else len(arguments[0]))
    return get_loss(*arguments)
