"""For each attribute: from gold tokens to labels, and from scores back to a `Doc`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy import attrs, registry
from spacy.morphology import Morphology
from spacy.parts_of_speech import IDS as POS_IDS
from spacy.tokens import Doc, Token
from spacy.training import Example
from spacy.vocab import Vocab

from ...errors import ListenersError
from ...words.alignment import UNKNOWN, align
from ..words import Words


class Codec:
    """Converts between a token's attribute and its label. This base class handles `tag`."""

    attributes: tuple[int, ...] = (attrs.TAG,)
    assigns: tuple[str, ...] = ("token.tag",)
    score_weights: dict[str, float | None] = {"tag_acc": 1.0}
    scorer = "spacy.tagger_scorer.v1"
    space_label = "_SP"
    """The label that whitespace gets, as in spaCy's own pipelines."""
    fixed_labels: tuple[str, ...] = ()
    """The labels that a new head has before it sees any example."""
    overwrites = False
    """The default of the head's `overwrite`, which is that of its counterpart in spaCy."""
    hides_labels = False
    """Whether the labels mean nothing to users, and so stay out of `meta.json`."""
    reads_letters = False
    """Whether a new head's model also sees each word's length and endings."""

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, Any]:
        return registry.scorers.get(self.scorer)()(examples, **options)

    def is_in(self, doc: Doc) -> bool:
        return any(map(doc.has_annotation, self.attributes))

    def encode(self, example: Example) -> list[str | None]:
        """Each predicted token's label, or `None`. The parts of a gold word all get its label."""
        gold = example.reference
        words = align(example).words.tolist()
        return [None if i == UNKNOWN else self.label_of(gold[i]) for i in words]

    def label_of(self, token: Token) -> str | None:
        return token.tag_ or None

    def values_of(self, label: str, vocab: Vocab) -> tuple[int, ...]:
        """Each attribute's value for a label. A cache would outlive a memory zone's strings."""
        return (vocab.strings.add(label),)

    def annotate(
        self, docs: Sequence[Doc], scores: Sequence[NDArray], labels: list[str], overwrite: bool
    ) -> None:
        """Set the tokens' attributes from `scores`: `[tokens, labels]` for each document."""
        words = Words(docs, *self.attributes)
        old = numpy.stack(words.columns, axis=1)
        values = numpy.where((old != 0) & (not overwrite), old, self.decode(words, scores, labels))
        for doc, own in words.by_document(values):
            doc.from_array(self.attributes, own)  # type: ignore[arg-type]

    def decode(self, words: Words, scores: Sequence[NDArray], labels: list[str]) -> NDArray:
        """The predicted value of each attribute, `[tokens, attributes]`."""
        best = numpy.full(len(words.owners), len(labels))
        best[words.rows] = best_labels(scores)[words.rows]
        names, vocab = [*labels, self.space_label], words.docs[0].vocab
        used = numpy.bincount(best).nonzero()[0].tolist()
        table = numpy.zeros((len(names), len(self.attributes)), "uint64")
        table[used] = numpy.array([self.values_of(names[i], vocab) for i in used], "uint64")
        return table[best]


class Morph(Codec):
    """A label is a part of speech with its features, such as `Number=Sing|POS=NOUN`."""

    attributes = attrs.POS, attrs.MORPH
    assigns = "token.pos", "token.morph"
    score_weights = {"pos_acc": 0.5, "morph_acc": 0.5, "morph_per_feat": None}
    scorer = "spacy.morphologizer_scorer.v1"
    space_label = "POS=SPACE"
    overwrites = True

    def label_of(self, token: Token) -> str | None:
        if not token.pos and not token.has_morph():
            return None
        features = [*str(token.morph).split("|"), token.pos_ and f"POS={token.pos_}"]
        return "|".join(sorted(filter(None, features))) or Morphology.EMPTY_MORPH

    def values_of(self, label: str, vocab: Vocab) -> tuple[int, ...]:
        pos, features = _parse_morph(label)
        return pos, vocab.morphology.add(features)


@lru_cache(maxsize=2**14)
def _parse_morph(label: str) -> tuple[int, str]:
    features = Morphology.feats_to_dict(label)
    if (pos := features.pop("POS", "")) not in POS_IDS:
        raise ListenersError(f"The label {label!r} has no universal POS. Write one such as NOUN.")
    return POS_IDS[pos], Morphology.dict_to_feats(features) or Morphology.EMPTY_MORPH


class SentStart(Codec):
    attributes = (attrs.SENT_START,)
    assigns = ("token.is_sent_start",)
    score_weights = {"sents_f": 1.0, "sents_p": 0.0, "sents_r": 0.0}
    scorer = "spacy.senter_scorer.v1"
    fixed_labels = "I", "S"
    hides_labels = True

    def is_in(self, doc: Doc) -> bool:
        return bool(doc.to_array(attrs.SENT_START)[1:].any())

    def encode(self, example: Example) -> list[str | None]:
        return [None if i == UNKNOWN else "IS"[i] for i in align(example).starts.tolist()]

    def annotate(
        self, docs: Sequence[Doc], scores: Sequence[NDArray], labels: list[str], overwrite: bool
    ) -> None:
        words = Words(docs, attrs.SENT_START, attrs.DEP)
        marks, deps = words.columns
        if overwrite:  # The sentences of a parse always stay, or its trees would span several.
            marks = marks * (deps != 0)
        logits: Any = numpy.concatenate(scores)[words.rows]
        odds = logits[:, labels.index("S")] - logits[:, labels.index("I")]
        starts, _ = words.sentence_starts(marks, odds)
        for doc, own in words.by_document(numpy.where(starts, 1, -1).astype("uint64")):
            doc.from_array([attrs.SENT_START], own)


def best_labels(scores: Sequence[NDArray]) -> NDArray:
    """`[tokens]`: the index of the best label of each token of all documents."""
    return numpy.concatenate([each.argmax(axis=1) for each in scores])
