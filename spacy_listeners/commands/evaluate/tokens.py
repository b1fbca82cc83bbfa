"""Evaluating what lies on tokens, by spaCy's rules: spans, sentences, tags and arcs.

spaCy's scorers need all documents at once, and give no counts for each. These tasks give the same
scores from a stream.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from spacy.tokens import Doc, Span
from spacy.training import Example

from .intervals import Counts
from .task import RIGHT, GoldDoc, TaskScorer

Item = tuple[Any, ...]
"""A start and an end in gold tokens, a label, and for an arc the head."""
PUNCTUATION = ("p", "punct")


@lru_cache(maxsize=1)
def _aligned(doc: Doc, reference: Doc) -> tuple[Example, list[int | None], list[bool]]:
    """The two documents as an example, and two values for each predicted token.

    These are its one gold token, or `None` if it overlaps several, and whether it is whitespace.
    """
    example = Example(doc, reference)
    x2y = example.alignment.x2y
    data, ends = x2y.data.ravel().tolist(), x2y.lengths.cumsum().tolist()
    pairs = zip(x2y.lengths.tolist(), ends, strict=True)
    indices = [data[end - 1] if n == 1 else None for n, end in pairs]
    return example, indices, doc.to_array("IS_SPACE").tolist()


def _strings(doc: Doc, attribute: str) -> list[str]:
    return [doc.vocab.strings[each] for each in doc.to_array(attribute).tolist()]


class ItemScorer(TaskScorer):
    """A task whose annotation is a set of items. Each predicted item is right or wrong."""

    def compare(self, gold: GoldDoc, truths: set[Item], found: set[Item]) -> Counts:
        """Count the right items, and note an error for all others.

        A wrong item is paired with a gold item on the same tokens, or else with one it overlaps.
        """
        right = truths & found
        if self.has_labels:
            self.outcomes.update([(item[2], item[2], RIGHT) for item in right])
        missed = dict.fromkeys(sorted(truths - right))
        by_token: dict[int, list[Item]] = {}
        for item in missed:
            for i in range(*item[:2]):
                by_token.setdefault(i, []).append(item)
        ranges = {item[:2] for item in missed}
        for item in sorted(found - right, key=lambda each: (each[:2] not in ranges, each)):
            near = [t for i in range(*item[:2]) for t in by_token.get(i, ()) if t in missed]
            truth = min(near, key=lambda each: each[:2] != item[:2], default=None)
            missed.pop(truth or (), None)
            self._note(gold, truth, item)
        for truth in missed:
            self._note(gold, truth, None)
        return Counts(len(right), len(truths), len(found))

    def _note(self, gold: GoldDoc, truth: Item | None, item: Item | None) -> None:
        details: dict[str, Any] = {}
        if not (truth and item):
            kind = "missed" if truth else "spurious"
        elif truth[:2] != item[:2]:
            kind = "wrong boundary"
            details["predicted_text"] = gold.doc[item[0] : item[1]].text[:200]
        else:
            kind = "wrong label" if truth[3:] == item[3:] else "wrong head"
        span = gold.doc[slice(*(truth or item or ())[:2])]
        outcome = truth[2] if truth else None, item[2] if item else None, kind
        self.note_error(gold, (span.start_char, span.end_char), outcome, **details)


class SpanScorer(ItemScorer):
    """The spans under one `key` of `doc.spans`. `prefix` starts the keys of the scores."""

    def __init__(self, name: str, prefix: str, known: Collection[str] = (), key: str = "") -> None:
        super().__init__(name, known)
        self.prefix, self.key = prefix, key

    def items(self, doc: Doc, reference: Doc) -> tuple[set[Item], set[Item]] | None:
        """The gold and the predicted items, or `None` if the document isn't annotated for them."""
        if self.key not in reference.spans:
            return None
        example, *_ = _aligned(doc, reference)
        found = example.get_aligned_spans_x2y(doc.spans.get(self.key, []), allow_overlap=True)
        return _items(reference.spans[self.key]), _items(found)

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        items = self.items(doc, gold.doc)
        return {f"{self.prefix}_f": self.compare(gold, *items)} if items else {}

    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = dict(self.totals[f"{self.prefix}_f"].to_dict())
        if self.has_labels:
            scores["per_type"] = {label: each.to_dict() for label, each in self.by_label().items()}
        return {f"{self.prefix}_{key}": value for key, value in scores.items()}


def _items(spans: Iterable[Span]) -> set[Item]:
    return {(span.start, span.end, span.label_) for span in spans}


class EntityScorer(SpanScorer):
    def items(self, doc: Doc, reference: Doc) -> tuple[set[Item], set[Item]] | None:
        """A predicted entity on tokens that nobody annotated is neither right nor wrong."""
        if not reference.has_annotation("ENT_IOB"):
            return None
        found = set()
        for entity in doc.ents:
            indices = _aligned(doc, reference)[0].alignment.x2y[entity.start : entity.end].tolist()
            if indices and all(token.ent_iob for token in reference[indices[0] : indices[-1] + 1]):
                found.add((indices[0], indices[-1] + 1, entity.label_))
        return _items(reference.ents), found


class SentenceScorer(SpanScorer):
    has_labels = False
    has_boundary = False
    """Whether a gold document had two sentences. spaCy calls any text of one token a sentence."""

    def items(self, doc: Doc, reference: Doc) -> tuple[set[Item], set[Item]] | None:
        if not reference.has_annotation("SENT_START"):
            return None
        truths = _items(reference.sents)
        self.has_boundary |= len(truths) > 1
        found = doc.sents if doc.has_annotation("SENT_START") else ()
        return truths, _items(_aligned(doc, reference)[0].get_aligned_spans_x2y(found))

    def measures(self) -> list[str]:
        return super().measures() if self.has_boundary else []


class TokenScorer(ItemScorer):
    """An `attribute` with one value for each token: TAG, POS, MORPH or LEMMA."""

    def __init__(self, name: str, attribute: str, known: Collection[str] = ()) -> None:
        super().__init__(name, known)
        self.attribute = attribute
        self.has_labels = attribute in ("TAG", "POS")

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        if not gold.doc.has_annotation(self.attribute):
            return {}
        values = _strings(gold.doc, self.attribute)
        tokens = zip(*_aligned(doc, gold.doc)[1:], _strings(doc, self.attribute), strict=True)
        truths = {(i, i + 1, value) for i, value in enumerate(values) if value}
        words = ((i, value) for i, is_space, value in tokens if i is not None and not is_space)
        found = {(i, i + 1, value) for i, value in words if values[i]}
        return {f"{self.attribute.lower()}_acc": self.compare(gold, truths, found)}


class ArcScorer(ItemScorer):
    """Dependencies without punctuation. Labels are compared in lower case, with their subtypes."""

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        if not gold.doc.has_annotation("DEP"):
            return {}
        _, indices, are_spaces = _aligned(doc, gold.doc)
        annotated = _arcs(gold.doc)
        truths = {(i, i + 1, *arc) for i, arc in enumerate(annotated) if arc[0]}
        truths = {item for item in truths if item[2] not in PUNCTUATION}
        found, n_unaligned = set(), 0
        for i, is_space, (label, head) in zip(indices, are_spaces, _arcs(doc), strict=True):
            if is_space or label in PUNCTUATION or (i is not None and not annotated[i][0]):
                continue
            if i is None or indices[head] is None:
                n_unaligned += 1
            else:
                found.add((i, i + 1, label, indices[head]))
        true_heads, heads = ({(item[0], item[3]) for item in each} for each in (truths, found))
        right = self.compare(gold, truths, found).right
        return {
            "dep_uas": Counts(len(true_heads & heads), len(truths), len(heads) + n_unaligned),
            "dep_las": Counts(right, len(truths), len(found) + n_unaligned),
        }

    def scores(self) -> dict[str, Any]:
        per_type = {label: each.to_dict() for label, each in self.by_label().items()}
        return super().scores() | {"dep_las_per_type": per_type}


def _arcs(doc: Doc) -> list[tuple[str, int]]:
    """Each token's label in lower case, and the index of its head."""
    offsets = doc.to_array("HEAD").astype("int64").tolist()
    labels = _strings(doc, "DEP")
    return [(label.lower(), i + offsets[i]) for i, label in enumerate(labels)]
