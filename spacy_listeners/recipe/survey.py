"""What a training corpus holds: its size, and the heads that could learn from it."""

from dataclasses import dataclass, field
from pathlib import Path

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..data.corpus import read_doc_bin
from ..data.separate import find_corpora
from ..errors import ListenersError

SPANS_KEY = "sc"
TOKEN_HEADS = {
    "TAG": "tagger",
    "POS": "morphologizer",
    "MORPH": "morphologizer",
    "LEMMA": "trainable_lemmatizer",
    "DEP": "parser",
}
LEARN_ALIKE = {
    "entity_tagger": "ner",
    "entity_linker": "ner",
    "spancat_singlelabel": "spancat",
    "span_finder": "spancat",
    "textcat_multilabel": "textcat",
}
"""Heads that need the same annotation as another."""


@dataclass
class Survey:
    n_docs: int = 0
    n_words: int = 0
    n_classified_docs: int = 0
    n_classified_words: int = 0
    """The words in the documents that have `cats`."""
    n_docs_with_spans: int = 0
    """The documents that have the key `spans["sc"]`, even with no span in it."""
    n_entities: int = 0
    has_spans: bool = False
    has_sentences: bool = False
    is_multilabel: bool = False
    categories: set[str] = field(default_factory=set)
    values: dict[str, set[int]] = field(default_factory=lambda: {a: set() for a in TOKEN_HEADS})
    """Each token attribute's values. They are collected only until there are two."""
    all_outside: list[Path] = field(default_factory=list)
    """The files that mark tokens as outside any entity, and have not one entity."""

    def add(self, doc: Doc) -> None:
        self.n_docs += 1
        self.n_words += len(doc)
        self.n_entities += len(doc.ents)
        self.n_docs_with_spans += SPANS_KEY in doc.spans
        self.has_spans |= bool(doc.spans.get(SPANS_KEY))
        self.has_sentences = self.has_sentences or any(token.is_sent_start for token in doc[1:])
        for attribute, values in self.values.items():
            if len(values) < 2:
                values.update(set(doc.to_array(attribute).tolist()) - {0})
        if doc.cats:
            self.n_classified_docs += 1
            self.n_classified_words += len(doc)
            self.categories.update(doc.cats)
            self.is_multilabel |= sum(map(bool, doc.cats.values())) != 1

    def heads(self) -> list[str]:
        """A stock head for each kind of annotation."""
        # One value is no annotation: `spacy convert` gives the tag "-" where a file has none.
        heads = [head for name, head in TOKEN_HEADS.items() if len(self.values[name]) > 1]
        heads += ["ner"] * bool(self.n_entities) + ["spancat"] * self.has_spans
        if self.categories:
            exclusive = len(self.categories) > 1 and not self.is_multilabel
            heads.append("textcat" if exclusive else "textcat_multilabel")
        # Converters mark sentences in passing, so those are the task only if nothing else is.
        return list(dict.fromkeys(heads)) or ["senter"] * self.has_sentences

    def teaches(self, head: str) -> bool:
        """Whether the corpus has the annotation that this stock head needs."""
        if head == "senter":
            return self.has_sentences
        return LEARN_ALIKE.get(head, head) in {LEARN_ALIKE.get(h, h) for h in self.heads()}


def survey_corpus(path: Path) -> Survey:
    """Read a `.spacy` file, or a folder of them, one file at a time."""
    survey = Survey()
    for file in find_corpora(path):
        n_entities, has_tags = survey.n_entities, False
        for doc in read_doc_bin(file).get_docs(Vocab()):
            survey.add(doc)
            has_tags = has_tags or (len(doc) > 0 and doc.has_annotation("ENT_IOB"))
        if has_tags and survey.n_entities == n_entities:
            survey.all_outside.append(file)
    if not survey.n_words:
        raise ListenersError(f"{path} holds no words. Check the path.")
    return survey
