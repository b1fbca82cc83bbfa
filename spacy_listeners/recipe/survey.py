"""What a training corpus holds: its size, and the heads that could learn from it."""

from dataclasses import dataclass, field
from pathlib import Path

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..data.corpus import read_doc_bin
from ..data.separate import find_corpora
from ..errors import ListenersError
from ..heads.kinds import SPANS_KEY, STOCK

TOKEN_ATTRIBUTES = {"TAG": "tag", "POS": "morph", "MORPH": "morph", "LEMMA": "lemma", "DEP": "dep"}
"""The annotation that each of spaCy's token attributes belongs to."""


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
    values: dict[str, set[int]] = field(
        default_factory=lambda: {a: set() for a in TOKEN_ATTRIBUTES}
    )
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

    def annotations(self) -> set[str]:
        """The keys of `ANNOTATIONS` that the corpus has."""
        # One value is no annotation: `spacy convert` gives the tag "-" where a file has none.
        found = {key for name, key in TOKEN_ATTRIBUTES.items() if len(self.values[name]) > 1}
        others = {
            "sent_start": self.has_sentences,
            "ents": self.n_entities,
            "spans": self.has_spans,
            "cats": self.categories,
        }
        return found | {key for key, is_there in others.items() if is_there}

    def heads(self) -> list[str]:
        """The name of a head for each kind of annotation."""
        # Converters mark sentences in passing, so those are the task only if nothing else is.
        wanted = self.annotations() - {"sent_start"} or self.annotations()
        names: dict[str | None, str] = {}
        for kind in STOCK:
            if kind.needs in wanted:
                names.setdefault(kind.needs, kind.name)
        if "cats" in names and (len(self.categories) < 2 or self.is_multilabel):
            names["cats"] = "textcat_multilabel"
        return list(names.values())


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
