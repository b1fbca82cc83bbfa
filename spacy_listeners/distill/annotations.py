"""What each head predicts by itself, and which gold documents are meant for it.

Two heads may set the same attribute, as two classifiers do. So each head has examples of its own.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.vocab import Vocab

from ..errors import ListenersError
from ..report.agreement import TOKEN_ATTRIBUTES
from .teachers import carried, run_encoders


def _entities(doc: Doc, pipe: Any) -> list[str]:
    return [entity.label_ for entity in doc.ents]


def _spans(doc: Doc, pipe: Any) -> list[str]:
    return [span.label_ for span in doc.spans.get(pipe.cfg["spans_key"], ())]


def _features(doc: Doc, pipe: Any) -> list[str]:
    return [f"POS={t.pos_}" for t in doc if t.pos] + [each for t in doc for each in t.morph]


LABELS: dict[str, Callable[[Doc, Any], list[str]]] = {
    "tagger": lambda doc, pipe: [token.tag_ for token in doc if token.tag],
    "morphologizer": _features,
    "trainable_lemmatizer": lambda doc, pipe: [t.lemma_ for t in doc if t.lemma_.strip("_")],
    "senter": lambda doc, pipe: ["S" for token in doc[1:] if token.is_sent_start],
    **dict.fromkeys(("parser", "beam_parser"), lambda doc, pipe: [t.dep_ for t in doc if t.dep]),
    **dict.fromkeys(("ner", "beam_ner", "entity_tagger"), _entities),
    **dict.fromkeys(("spancat", "spancat_singlelabel", "span_finder"), _spans),
    **dict.fromkeys(("textcat", "textcat_multilabel"), lambda doc, pipe: list(doc.cats)),
}
"""The factories whose heads can learn from annotations, each with a document's labels for it."""
WITHOUT_LABELS = ("trainable_lemmatizer", "span_finder")
PASS_OVER_NEW_LABELS = ("morphologizer", "parser", "beam_parser")


def learns_from_annotations(nlp: Language, head: str) -> bool:
    return nlp.get_pipe_meta(head).factory in LABELS


class Gold:
    """Decides which gold annotation one head can use."""

    def __init__(self, nlp: Language, head: str) -> None:
        self.pipe, self.factory = nlp.get_pipe(head), nlp.get_pipe_meta(head).factory
        labels = getattr(self.pipe, "labels", ())
        is_joined = self.factory == "morphologizer"
        self.known = set("|".join(labels).split("|") if is_joined else labels)

    def is_in(self, docs: Iterable[Doc]) -> bool:
        """Whether a file is annotated for this head: most of its labels must be the head's."""
        counts = Counter(each for doc in docs for each in self._are_known(doc))
        return counts[True] > counts[False]

    def covers(self, doc: Doc) -> bool:
        """Whether a document in such a file has no label that the head would fail on."""
        return self.factory in PASS_OVER_NEW_LABELS or all(self._are_known(doc))

    def _are_known(self, doc: Doc) -> list[bool]:
        labels = LABELS[self.factory](doc, self.pipe)
        return [self.factory in WITHOUT_LABELS or label in self.known for label in labels]


def annotate(
    nlp: Language, docs: list[Doc], heads: Collection[str]
) -> Iterator[tuple[str, list[bytes]]]:
    """Run a pipeline up to the last of these heads. Yield each with a record for each document.

    A record is for `example_of`. A head runs even if it is disabled, and what it sets is erased
    first, so that its record holds no other component's work in its place.
    """
    lengths, waiting = list(map(len, docs)), set(heads) & set(carried(nlp))
    run_encoders(nlp, docs)
    for name in carried(nlp):
        if not waiting:
            return
        if name in waiting:
            for doc in docs:
                _erase(doc, nlp.get_pipe_meta(name).assigns)
            records = [DocBin(docs=[doc]) for doc in docs]
        elif name in nlp.disabled:
            continue
        pipe: Any = nlp.get_pipe(name)
        docs = list(
            pipe.pipe(docs, batch_size=len(docs)) if hasattr(pipe, "pipe") else map(pipe, docs)
        )
        if list(map(len, docs)) != lengths:
            raise ListenersError(
                f"{name!r} changes the tokens, so {min(waiting)!r} cannot be distilled. Remove "
                "it, and add it to the student afterwards."
            )
        if name in waiting:
            waiting.remove(name)
            for record, doc in zip(records, docs, strict=True):
                record.add(doc)
            yield name, [record.to_bytes() for record in records]


def example_of(record: bytes, vocab: Vocab) -> Example:
    """The document as a head got it, and as its reference the document as the head left it."""
    return Example(*DocBin().from_bytes(record).get_docs(vocab))


def with_hard_cats(doc: Doc, factory: str) -> Doc:
    """Round a classifier's scores to the 0 and 1 that spaCy wants of a reference."""
    if factory.startswith("textcat") and doc.cats:
        best = max(doc.cats, key=doc.cats.__getitem__)
        doc.cats = {
            label: float(label == best if factory == "textcat" else score >= 0.5)
            for label, score in doc.cats.items()
        }
    return doc


def plain(vocab: Vocab, doc: Doc) -> Doc:
    """A copy of a document's tokens, without annotation."""
    return Doc(vocab, [token.text for token in doc], [bool(token.whitespace_) for token in doc])


def _erase(doc: Doc, attributes: Iterable[str]) -> None:
    for attribute in attributes:
        if attribute == "doc.cats":
            doc.cats = {}
        elif (name := TOKEN_ATTRIBUTES.get(attribute)) and doc.to_array(name).any():
            doc.from_array([name], numpy.zeros((len(doc), 1), "uint64"))  # type: ignore[arg-type]
