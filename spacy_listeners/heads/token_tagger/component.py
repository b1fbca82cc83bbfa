"""The `token_tagger` component."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import Model, to_numpy
from thinc.types import Floats2d

from ...errors import ListenersError, check_flag
from ...words.alignment import UNKNOWN
from ..base import Head
from ..losses import Aim, at_truths, cross_entropy_by_document
from ..token_network import add_letter_rows
from .codecs import Codec, Morph, SentStart
from .lemmas import Lemma, edit_between, is_spelled, spelled_edit_between
from .multiword import Multiword

CODECS = {
    "tag": Codec(),
    "morph": Morph(),
    "lemma": Lemma(edit_between),
    "sent_start": SentStart(),
    "words": Multiword(),
}


class TokenTagger(Head):
    """Sets one attribute of each token.

    model: Gives `[tokens, labels]` for each document: probabilities in training, else logits.
    attribute: A key of `CODECS`.
    overwrite: Whether to replace values that are set. By default, as in spaCy, only for "morph".
    scorer: By default, that of spaCy's own component for the attribute.
    """

    FORMAT = 2
    spells_edits = False
    """Whether a new lemmatizer gets the edits of format 1, to resume a job that had those."""

    def __init__(
        self,
        vocab: Vocab,
        model: Model,
        name: str,
        attribute: str,
        overwrite: bool | None,
        scorer: Callable | None,
    ) -> None:
        if attribute not in CODECS:
            raise ListenersError(
                f"`attribute` is {attribute!r}. Write one of: {', '.join(CODECS)}."
            )
        scorer = scorer or CODECS[attribute].score
        super().__init__(vocab, model, name, scorer, attribute=attribute)
        self.cfg["labels"] = list(self.codec.fixed_labels)
        self.overwrite = self.codec.overwrites if overwrite is None else overwrite
        check_flag("overwrite", self.overwrite)

    @property
    def codec(self) -> Codec:
        is_lemma = self.cfg["attribute"] == "lemma"
        if is_lemma and (self.spells_edits or any(map(is_spelled, self.outputs[:1]))):
            return Lemma(spelled_edit_between, resumes=self.spells_edits)
        return CODECS[self.cfg["attribute"]]

    @property
    def own_meta(self) -> dict[str, Any]:
        """This attribute's fields for `nlp.get_pipe_meta`. The factory serves all attributes."""
        weights = self.codec.score_weights
        return {
            "assigns": self.codec.assigns,
            "scores": [*weights],
            "default_score_weights": weights,
        }

    @property
    def hide_labels(self) -> bool:
        """Whether spaCy leaves the labels out of `meta.json`."""
        return self.codec.hides_labels

    def is_annotated(self, reference: Doc) -> bool:
        return self.codec.is_in(reference)

    def labels_in(self, example: Example) -> Iterable[str]:
        return filter(None, self._encode(example))

    def _encode(self, example: Example) -> list[str | None]:
        return self.codec.encode(example)

    def update(self, examples: Iterable[Example], **options: Any) -> dict[str, float]:
        """Encode each example once, for both the search for new labels and the loss."""
        self._encode = cache(self.codec.encode)  # type: ignore[method-assign]
        try:
            return super().update(examples, **options)
        finally:
            del self._encode

    def initialize_model(self, docs: list[Doc], zeros: Any) -> None:
        if self.codec.reads_letters:
            add_letter_rows(self.model)
        super().initialize_model(docs, zeros)

    def predict(self, docs: Iterable[Doc]) -> list[NDArray]:
        """Each document's logits, `[tokens, labels]`."""
        self.check_labels()
        docs = list(docs)
        if not any(map(len, docs)):
            return [numpy.zeros((0, len(self.outputs)), "float32") for _ in docs]
        return list(map(to_numpy, self.model.predict(docs)))

    def set_annotations(self, docs: Sequence[Doc], scores: Sequence[NDArray]) -> None:
        if any(map(len, docs)):
            self.codec.annotate(docs, scores, self.outputs, self.overwrite)

    def get_loss(
        self, examples: Iterable[Example], scores: Sequence[Floats2d], aim: Aim = at_truths
    ) -> tuple[float, list[Floats2d]]:
        """The cross-entropy and its gradient, summed over the tokens whose label is known."""
        index: dict[str | None, int] = {label: i for i, label in enumerate(self.outputs)}
        truths = [index.get(label, UNKNOWN) for eg in examples for label in self._encode(eg)]
        return cross_entropy_by_document(scores, numpy.array(truths), aim)
