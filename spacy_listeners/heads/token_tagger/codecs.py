"""For each attribute: from gold tokens to labels, and from scores back to a `Doc`."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy import attrs
from spacy.morphology import Morphology
from spacy.parts_of_speech import IDS as POS_IDS
from spacy.tokens import Doc, Token
from spacy.training import Example
from spacy.vocab import Vocab

from ...errors import ListenersError
from ..words import UNKNOWN, Words, gold_ranges, gold_starts
from .lemmas import apply_edit, edit_between


class Codec:
    """An attribute that has one label for each token. This base serves tags."""

    attributes: tuple[int, ...] = (attrs.TAG,)
    assigns: tuple[str, ...] = ("token.tag",)
    score_weights: dict[str, float | None] = {"tag_acc": 1.0}
    scorer = "spacy.tagger_scorer.v1"
    space_label = "_SP"
    """What whitespace gets, as in spaCy's own pipelines."""
    fixed_labels: tuple[str, ...] = ()

    def is_in(self, doc: Doc) -> bool:
        return any(map(doc.has_annotation, self.attributes))

    def encode(self, example: Example) -> list[str | None]:
        """Each predicted token's label, or `None`. The parts of a gold word all get its label."""
        gold = example.reference
        firsts = gold_ranges(example)[0].tolist()
        return [None if i == UNKNOWN else self.label_of(gold[i]) for i in firsts]

    def label_of(self, token: Token) -> str | None:
        return token.tag_ or None

    def values_of(self, label: str, vocab: Vocab) -> tuple[int, ...]:
        """The value of each attribute. A memory zone frees strings, so these are never kept."""
        return (vocab.strings.add(label),)

    def annotate(self, docs: Sequence[Doc], scores: Sequence[NDArray], labels: list[str]) -> None:
        """Give each token the attributes that it lacks. `scores` are `[tokens, labels]`."""
        words = Words(docs, *self.attributes)
        old = numpy.stack(words.columns, axis=1)
        values = numpy.where(old != 0, old, self.decode(words, scores, labels))
        for doc, own in words.by_document(values):
            doc.from_array(self.attributes, own)  # type: ignore[arg-type]

    def decode(self, words: Words, scores: Sequence[NDArray], labels: list[str]) -> NDArray:
        """`[tokens, attributes]`"""
        best = numpy.full(len(words.owners), len(labels))
        best[words.rows] = _best(scores)[words.rows]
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


class Lemma(Codec):
    """A label is an edit of the form. The best one that applies wins, or else the form stays."""

    attributes = (attrs.LEMMA,)
    assigns = ("token.lemma",)
    score_weights = {"lemma_acc": 1.0}
    scorer = "spacy.lemmatizer_scorer.v1"

    def encode(self, example: Example) -> list[str | None]:
        """The parts of a gold word share its lemma out, since merging them joins their lemmas."""
        labels: list[str | None] = []
        firsts, lasts = (each.tolist() for each in gold_ranges(example))
        ranges = zip(firsts, lasts, example.predicted, strict=True)
        for (first, last), group in groupby(ranges, lambda each: each[:2]):
            forms = [token.text for _, _, token in group]
            lemma = example.reference[first].lemma_ if first == last != UNKNOWN else ""
            if lemma == "_" != forms[0] or len(lemma) <= sum(map(len, forms[:-1])):
                labels += [None] * len(forms)  # CoNLL-U writes "_" for a missing lemma.
                continue
            for form in forms[:-1]:
                labels.append(edit_between(form, lemma[: len(form)]))
                lemma = lemma[len(form) :]
            labels.append(edit_between(forms[-1], lemma))
        return labels

    def decode(self, words: Words, scores: Sequence[NDArray], labels: list[str]) -> NDArray:
        strings = words.docs[0].vocab.strings
        values = numpy.concatenate([doc.to_array(attrs.ORTH) for doc in words.docs])
        forms, best = values[words.rows], _best(scores)[words.rows]
        # Each pair of a form and an edit is worked out once.
        keys = forms + best.astype("uint64") * numpy.uint64(0x9E3779B97F4A7C15)
        _, firsts, places = numpy.unique(keys, return_index=True, return_inverse=True)
        pairs = zip(best[firsts].tolist(), forms[firsts].tolist(), strict=True)
        found = [strings.add(apply_edit(labels[i], strings[form])) for i, form in pairs]
        values[words.rows] = numpy.array(found, "uint64")[places]
        for row in (values == 0).nonzero()[0].tolist():
            i = words.owners[row]
            form = words.docs[i][row - words.bounds[i]].text
            ranked = (-scores[i][row - words.bounds[i]]).argsort().tolist()
            lemmas = (apply_edit(labels[k], form) for k in ranked)
            values[row] = strings.add(next(filter(None, lemmas), form))
        return values[:, None]


class SentStart(Codec):
    attributes = (attrs.SENT_START,)
    assigns = ("token.is_sent_start",)
    score_weights = {"sents_f": 1.0, "sents_p": 0.0, "sents_r": 0.0}
    scorer = "spacy.senter_scorer.v1"
    fixed_labels = "I", "S"

    def is_in(self, doc: Doc) -> bool:
        return bool(doc.to_array(attrs.SENT_START)[1:].any())

    def encode(self, example: Example) -> list[str | None]:
        return [None if each == UNKNOWN else "IS"[each] for each in gold_starts(example).tolist()]

    def decode(self, words: Words, scores: Sequence[NDArray], labels: list[str]) -> NDArray:
        logits: Any = numpy.concatenate(scores)[words.rows]
        odds = logits[:, labels.index("S")] - logits[:, labels.index("I")]
        starts, _ = words.sentence_starts(words.columns[0], odds)
        return numpy.where(starts, 1, -1).astype("uint64")[:, None]


def _best(scores: Sequence[NDArray]) -> NDArray:
    return numpy.concatenate([each.argmax(axis=1) for each in scores])


CODECS = {"tag": Codec(), "morph": Morph(), "lemma": Lemma(), "sent_start": SentStart()}
