"""The `text_classifier` component."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import Model, to_numpy
from thinc.types import Floats2d

from ...errors import ListenersError
from ..base import Head
from ..calibration import Judge, tempered
from ..losses import Aim, at_truths
from .scoring import score_categories

TINY = 1e-30


class TextClassifier(Head):
    """Sets each label's probability in `doc.cats`. Other labels there stay.

    model: Gives probabilities `[documents, labels]`, and has the attribute `multi_label`.
    threshold: The least probability at which a label counts as given, in `cfg["threshold"]`. By
        default 0.5, or 0 for exclusive classes. If no label reaches it, the answer is "none".
    scorer: By default spaCy's scores for categories, on the documents that have any.

    Gold values may lie between 0 and 1. A label that a document's `cats` lack is false if classes
    are exclusive, and otherwise unknown.
    """

    def __init__(
        self,
        vocab: Vocab,
        model: Model,
        name: str,
        threshold: float | None,
        scorer: Callable | None,
    ) -> None:
        if "multi_label" not in model.attrs:
            raise ListenersError(
                f"The model of {name!r} must be spacy-listeners.TextClassifier.v1."
            )
        if threshold is not None and not 0 <= threshold <= 1:
            raise ListenersError(f"`threshold` is {threshold!r}. Write a number from 0 to 1.")
        in_use = 0.5 * model.attrs["multi_label"] if threshold is None else threshold
        # `configured` is a string, because spaCy's JSON changes the last digits of a float.
        super().__init__(vocab, model, name, scorer, threshold=in_use, configured=str(threshold))

    def after_loading(self, before: dict[str, Any]) -> None:
        """Keep the saved threshold, unless the config's has been changed since it was saved."""
        super().after_loading(before)
        if self.cfg["configured"] != before["configured"]:
            self.cfg.update(threshold=before["threshold"], configured=before["configured"])

    @property
    def is_multilabel(self) -> bool:
        return self.model.attrs["multi_label"]

    def is_annotated(self, reference: Doc) -> bool:
        return bool(reference.cats) if self.is_multilabel else any(reference.cats.values())

    def labels_in(self, example: Example) -> Iterable[str]:
        return example.reference.cats

    def check_labels(self) -> None:
        super().check_labels()
        if len(self.outputs) == 1 and not self.is_multilabel:
            raise ListenersError(
                f"{self.name!r} has exclusive classes and only the label {self.outputs[0]!r}. Add "
                "examples of another, or write exclusive_classes = false."
            )

    def initialize_model(self, docs: list[Doc], zeros: Any) -> None:
        self.model.initialize(X=docs, Y=zeros)

    def predict(self, docs: Iterable[Doc]) -> NDArray:
        """The probabilities, `[documents, labels]`."""
        self.check_labels()
        return self._tempered(to_numpy(self.model.predict(list(docs))), self.temperature)

    def _tempered(self, probabilities: NDArray, temperature: float) -> NDArray:
        if not self.is_multilabel:
            return tempered(probabilities, temperature)
        # fp32 can round a probability to 1. The clip keeps the opposite one above 0.
        pairs = numpy.stack([probabilities, (1 - probabilities).clip(1e-8)], axis=-1)
        return tempered(pairs, temperature)[..., 0]

    def judge(self, examples: list[Example]) -> Judge:
        """Judge each document's best label or, if labels aren't exclusive, every known label."""
        found = to_numpy(self.model.predict([example.predicted for example in examples]))
        truths = numpy.stack([self._truths(example.reference) for example in examples])
        chosen: Any = numpy.arange(len(found)), found.argmax(axis=1)
        if self.is_multilabel:
            chosen = ~numpy.isnan(truths)
        return lambda temperature: (
            self._tempered(found, temperature)[chosen],
            truths[chosen] > 0.5,
        )

    def set_annotations(self, docs: Sequence[Doc], probabilities: NDArray) -> None:
        for doc, row in zip(docs, probabilities.tolist(), strict=True):
            doc.cats = dict(doc.cats.items()) | dict(zip(self.outputs, row, strict=True))

    def get_loss(
        self, examples: Iterable[Example], scores: Floats2d, aim: Aim = at_truths
    ) -> tuple[float, Floats2d]:
        """The cross-entropy, and its gradient for the logits."""
        truths = numpy.stack([self._truths(example.reference) for example in examples])
        found = to_numpy(scores)
        if self.is_multilabel:  # Each label is a choice of its own, between yes and no.
            pairs = (numpy.stack([p.T, 1 - p.T], -1).reshape(-1, 2) for p in (found, truths))
            truths = aim(*pairs)[:, 0].reshape(found.T.shape).T
        else:
            truths = aim(found, truths)
        losses = truths * numpy.log(found.clip(TINY))
        if self.is_multilabel:
            losses += (1 - truths) * numpy.log((1 - found).clip(TINY))
        gradient: Any = numpy.where(numpy.isnan(truths), 0, found - truths) / len(truths)
        return -float(numpy.nansum(losses)) / len(truths), self.model.ops.asarray2f(gradient)

    def _truths(self, reference: Doc) -> NDArray:
        """The gold value of each label, or NaN where it is unknown."""
        cats = reference.cats
        is_valid = all(isinstance(v, Real | numpy.bool_) and 0 <= v <= 1 for v in cats.values())
        if not is_valid or (not self.is_multilabel and sum(cats.values()) > 1.01):
            raise ListenersError(
                f"{self.name!r} cannot learn {cats!r:.200} for {reference.text[:60]!r}. Values "
                "must be from 0 to 1. For several true labels, write exclusive_classes = false."
            )
        absent = numpy.nan if self.is_multilabel else 0
        return numpy.array([cats.get(label, absent) for label in self.outputs], "float32")

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, Any]:
        examples = [example for example in examples if self.is_annotated(example.reference)]
        settings: dict[str, Any] = {"labels": self.labels, "multi_label": self.is_multilabel}
        settings |= {"threshold": self.cfg["threshold"], **options}
        if self.scorer:
            return self.scorer(examples, **settings)
        return score_categories(examples, **settings)
