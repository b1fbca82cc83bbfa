"""What a training corpus holds: its size, and the heads that could learn from it."""

from dataclasses import dataclass, field
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import filter_spans

from ...errors import ListenersError
from ...heads.kinds import OURS, SPANS_KEY, STOCK
from ...io.gold import Show, read_gold
from ...io.options import ReadOptions
from ...io.sentences import given_sentences
from ...words.multiword import has_words
from ..documents import is_entity_sentence

TOKEN_ATTRIBUTES = {"TAG": "tag", "POS": "morph", "MORPH": "morph", "LEMMA": "lemma", "DEP": "dep"}
"""The annotation that each of spaCy's token attributes belongs to."""
KEPT_WORDS = 300_000


@dataclass
class Survey:
    docs: list[Doc] = field(default_factory=list)
    """The first documents, up to `KEPT_WORDS` words, to try tokenizers on."""
    n_words: int = 0
    n_treebank_sentences: int = 0
    n_treebank_words: int = 0
    n_entity_sentence_words: int = 0
    """The words in the documents that are single sentences with entities."""
    n_classified_docs: int = 0
    n_classified_words: int = 0
    """The words in the documents that have `cats`."""
    longest_document: int = 0
    longest_span: int = 0
    has_own_spans: bool = False
    """Whether any document has spans that differ from its entities."""
    has_own_entities: bool = False
    """Whether any document has an entity that is not among its spans."""
    has_overlaps: bool = False
    is_multilabel: bool = False
    categories: set[str] = field(default_factory=set)
    annotations: set[str] = field(default_factory=set)
    """The keys of `ANNOTATIONS` that the corpus has."""

    def add(self, doc: Doc) -> None:
        if not len(doc):
            return
        if self.n_words < KEPT_WORDS:
            self.docs.append(doc)
        self.n_words += len(doc)
        sentences = given_sentences(doc) or []
        self.n_treebank_sentences += len(sentences)
        self.n_treebank_words += sum(map(len, sentences))
        self.n_entity_sentence_words += len(doc) * is_entity_sentence(doc)
        self.longest_document = max(self.longest_document, len(doc))
        spans = list(doc.spans.get(SPANS_KEY, ()))
        self.longest_span = max([self.longest_span, *map(len, spans)])
        self.has_own_spans |= bool(spans) and spans != list(doc.ents)
        self.has_own_entities |= any(entity not in spans for entity in doc.ents)
        self.has_overlaps |= len(filter_spans(spans)) < len(spans)
        found = {key for name, key in TOKEN_ATTRIBUTES.items() if doc.has_annotation(name)}
        has_sentences = (doc.to_array("SENT_START")[1:] == 1).any()
        others = {"sent_start": has_sentences, "ents": doc.ents, "spans": spans, "cats": doc.cats}
        others["words"] = has_words(doc)
        self.annotations |= found | {key for key, is_there in others.items() if is_there}
        if doc.cats:
            self.n_classified_docs += 1
            self.n_classified_words += len(doc)
            self.categories.update(doc.cats)
            self.is_multilabel |= sum(map(bool, doc.cats.values())) != 1

    def heads(self) -> list[str]:
        """The name of a head for each kind of annotation."""
        # Converters mark sentence starts in any corpus, so a senter is added only on its own.
        wanted = self.annotations - {"sent_start"} or self.annotations
        wanted = wanted if self.has_own_spans else wanted - {"spans"}
        if self.has_overlaps and not self.has_own_entities:
            wanted = wanted - {"ents"}  # These entities only repeat some of the spans.
        names: dict[str | None, str] = {}
        for kind in STOCK + OURS:
            if kind.needs in wanted:
                names.setdefault(kind.needs, kind.name)
        if "cats" in names and (len(self.categories) < 2 or self.is_multilabel):
            names["cats"] = "textcat_multilabel"
        return list(names.values())


def survey_corpus(path: Path, nlp: Language, options: ReadOptions, show: Show = None) -> Survey:
    """Count what a labelled file, or a folder of them, holds when read as in training."""
    survey = Survey()
    for _, docs in read_gold(path, nlp, options, show):
        for doc in docs:
            survey.add(doc)
    if not survey.n_words:
        raise ListenersError(f"{path} holds no words. Check the path.")
    return survey
