"""What each head predicts by itself, and which gold documents are meant for it.

Two heads may set the same attribute, as two classifiers do. So each head has examples of its own.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.vocab import Vocab

from ...errors import ListenersError
from ...heads.agreement import TOKEN_ATTRIBUTES
from ...heads.kinds import ANNOTATIONS, kind_of
from .teachers import carried


def learns_from_annotations(nlp: Language, head: str) -> bool:
    """An entity linker has a knowledge base to learn from, which a student isn't given."""
    kind = kind_of(nlp, head)
    return bool(kind and kind.needs and kind.factory != "entity_linker")


class Gold:
    """Decides which gold annotation one head can use."""

    def __init__(self, nlp: Language, head: str) -> None:
        self.pipe = nlp.get_pipe(head)
        kind: Any = kind_of(nlp, head)
        self.kind = kind
        labels = getattr(self.pipe, "labels", ())
        is_joined = self.kind.needs == "morph"
        self.known = set("|".join(labels).split("|") if is_joined else labels)

    def is_in(self, docs: Iterable[Doc]) -> bool:
        """Whether a file is annotated for this head: most of its labels must be the head's."""
        counts = Counter(each for doc in docs for each in self._are_known(doc))
        return counts[True] > counts[False]

    def covers(self, doc: Doc) -> bool:
        """Whether a document in such a file has no label that the head would fail on."""
        return self.kind.needs in ("morph", "dep") or all(self._are_known(doc))

    def _are_known(self, doc: Doc) -> list[bool]:
        labels = ANNOTATIONS[self.kind.needs](doc, self.pipe)
        return [not self.kind.has_labels or label in self.known for label in labels]


def annotate(
    nlp: Language, docs: list[Doc], heads: Collection[str]
) -> Iterator[tuple[str, list[bytes]]]:
    """Run encoded documents up to the last of these heads. Yield each head with their records.

    A record is for `example_of`. A head runs even if it is disabled, and what it sets is erased
    first, so that its record holds no other component's work in its place.
    """
    lengths, waiting = list(map(len, docs)), set(heads) & set(carried(nlp))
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
        if list(map(len, docs)) != lengths and waiting != {name}:
            raise ListenersError(
                f"{name!r} changes the tokens, so {min(waiting - {name})!r} cannot be distilled. "
                "Remove it, and add it to the student afterwards."
            )
        if name in waiting:
            waiting.remove(name)
            for record, doc in zip(records, docs, strict=True):
                record.add(doc)
            yield name, [record.to_bytes() for record in records]


def example_of(record: bytes, vocab: Vocab) -> Example:
    """The document as a head got it, and as its reference the document as the head left it."""
    return Example(*DocBin().from_bytes(record).get_docs(vocab))


def with_hard_cats(doc: Doc, nlp: Language, head: str) -> Doc:
    """Round a classifier's scores to the 0 and 1 that spaCy wants of a reference."""
    if (kind := kind_of(nlp, head)) and kind.needs == "cats" and doc.cats:
        several = nlp.get_pipe(head).model.attrs.get("multi_label", kind.name != "textcat")  # type: ignore[attr-defined]
        best = max(doc.cats, key=doc.cats.__getitem__)
        doc.cats = {
            label: float(score >= 0.5 if several else label == best)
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
