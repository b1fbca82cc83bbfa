"""One table of what is known of each kind of head, spaCy's own included.

`init`, `distill` and `export` read this table, so they need no code for particular heads.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from ..words.multiword import multiword_tokens

SPANS_KEY = "sc"
SMALL_WIDTH, SMALL_DEPTH = 384, 6
"""The size of all-MiniLM-L6-v2, on which the paces were measured."""


@dataclass(frozen=True)
class Pace:
    """The peak rates and the duration that suit a kind of head."""

    heads_rate: float
    encoder_rate: float
    """The rate for a small encoder. `rate_factor` lowers it for larger ones."""
    epochs: int
    piece_dropout: float = 0.0
    """The share of pieces to mask, if the schedule is long enough to memorize its corpus."""
    suits_any_depth: bool = False
    """Whether a deep encoder takes the full rate. A teacher's vectors keep a student stable."""

    def rate_factor(self, width: int, depth: int, lora: bool = False) -> float:
        """An encoder's `learn_rate_factor`. Adapters start at zero, and need a higher rate."""
        if width <= SMALL_WIDTH:
            # At the full rate, 12 layers can collapse.
            by_size = 1 if self.suits_any_depth else min(1, SMALL_DEPTH / depth)
        else:
            by_size = 4 / 15 if width <= 768 else 1 / 15
        rate = self.encoder_rate * by_size * (20 / 3 if lora else 1)
        return float(f"{rate / self.heads_rate:.2g}")


CLASSIFIER_PACE = Pace(heads_rate=5e-3, encoder_rate=1e-4, epochs=3)
"""A classifier is one layer that starts at zero, and sees few labels."""
TOKEN_PACE = Pace(heads_rate=1e-3, encoder_rate=3e-4, epochs=10)
PARSER_PACE = Pace(heads_rate=2e-3, encoder_rate=3e-4, epochs=10, piece_dropout=0.1)
"""A parser's own layers are slow to learn."""
PACES = [CLASSIFIER_PACE, TOKEN_PACE, PARSER_PACE]
"""Heads that train together take the last of their paces in this list."""


def _features(doc: Doc, pipe: Any) -> list[str]:
    return [f"POS={t.pos_}" for t in doc if t.pos] + [each for t in doc for each in t.morph]


def _spans(doc: Doc, pipe: Any) -> list[str]:
    return [span.label_ for span in doc.spans.get(pipe.cfg["spans_key"], ())]


ANNOTATIONS: dict[str, Callable[[Doc, Any], list[str]]] = {
    "tag": lambda doc, pipe: [token.tag_ for token in doc if token.tag],
    "morph": _features,
    "lemma": lambda doc, pipe: [token.lemma_ for token in doc if token.lemma_.strip("_")],
    "sent_start": lambda doc, pipe: ["S" for token in doc[1:] if token.is_sent_start],
    "words": lambda doc, pipe: [doc[i].text for i in multiword_tokens(doc)],
    "dep": lambda doc, pipe: [token.dep_ for token in doc if token.dep],
    "ents": lambda doc, pipe: [entity.label_ for entity in doc.ents],
    "spans": _spans,
    "cats": lambda doc, pipe: list(doc.cats),
}
"""What heads learn from, each with a function that gives a document's labels for a component."""


@dataclass(frozen=True)
class Kind:
    """A kind of head. Its scores are the `default_score_weights` of its factory."""

    name: str
    """The head's name in `init --pipeline`, which also names its component."""
    needs: str | None
    """The key in `ANNOTATIONS` of what the head learns from. `init` omits a head without one."""
    pace: Pace = TOKEN_PACE
    config: dict[str, Any] = field(default_factory=dict)
    """Settings that differ from the factory's defaults. `factory` defaults to the head's name."""
    grad_factor: float = 1.0
    """The weight of this head's gradient in the encoder, relative to other heads'."""
    has_labels: bool = True
    """Whether the head's labels are the annotation's own values. A lemmatizer's are edits."""
    exports_with: str | None = None
    """The architecture that the head must have to be exported as a Hugging Face model."""

    @property
    def factory(self) -> str:
        return self.config.get("factory", self.name)

    def block(self) -> dict[str, Any]:
        """The head's block in a config, with a listener."""
        rows = "Document" if self.reads_documents else "LastLayer"
        listener = {
            "@architectures": f"spacy-listeners.{rows}Listener.v1",
            "grad_factor": self.grad_factor,
        }
        model = self.config.get("model", {}) | {"tok2vec": listener}
        return {"factory": self.name, **self.config, "model": model}

    @property
    def reads_documents(self) -> bool:
        """Whether the head takes one vector for each document, and not one for each token."""
        return self.needs == "cats"

    @property
    def sets_sentences(self) -> bool:
        return self.needs in ("sent_start", "dep")


_CLASSIFIER = "spacy-listeners.TextClassifier.v1"
_PARSER = {"model": {"hidden_width": 128, "maxout_pieces": 3, "use_upper": False}}
_WITH_SHAPES = {"@architectures": "spacy-listeners.TokenTagger.v1"}
_NER = {"model": {"use_upper": False}}


def _classifier(name: str, *, exclusive: bool, **config: Any) -> Kind:
    model = {"@architectures": _CLASSIFIER, "exclusive_classes": exclusive}
    return Kind(name, "cats", CLASSIFIER_PACE, {**config, "model": model}, exports_with=_CLASSIFIER)


def _token_tagger(name: str, attribute: str, **facts: Any) -> Kind:
    return Kind(
        name, attribute, config={"factory": "token_tagger", "attribute": attribute}, **facts
    )


OURS = [
    _token_tagger("tagger", "tag"),
    _token_tagger("morphologizer", "morph"),
    _token_tagger("trainable_lemmatizer", "lemma", has_labels=False),
    _token_tagger("senter", "sent_start"),
    _token_tagger("expander", "words", has_labels=False),
    Kind("parser", "dep", PARSER_PACE, {"factory": "graph_parser"}, 3.0),
    _classifier("textcat", exclusive=True, factory="text_classifier"),
    _classifier("textcat_multilabel", exclusive=False, factory="text_classifier"),
    Kind("entity_tagger", "ents", exports_with="spacy.Tagger.v2"),
    Kind("ner", "ents", config={"factory": "entity_tagger", "model": _WITH_SHAPES}),
    Kind("text_embedder", None, exports_with="spacy-listeners.TextEmbedder.v1"),
]
STOCK = [
    Kind("tagger", "tag"),
    Kind("morphologizer", "morph"),
    Kind("trainable_lemmatizer", "lemma", has_labels=False),
    Kind("senter", "sent_start"),
    Kind("parser", "dep", PARSER_PACE, _PARSER),
    Kind("beam_parser", "dep", PARSER_PACE, _PARSER),
    Kind("ner", "ents", config=_NER),
    Kind("beam_ner", "ents", config=_NER),
    Kind("spancat", "spans"),
    Kind("spancat_singlelabel", "spans"),
    Kind("span_finder", "spans", has_labels=False),
    _classifier("textcat", exclusive=True),
    _classifier("textcat_multilabel", exclusive=False),
    Kind("entity_linker", "ents", has_labels=False),
]


def kinds_by_name(*, stock: bool = False) -> dict[str, Kind]:
    """The heads that `init` can write. Where a name has two, ours wins unless `stock` is set."""
    return {kind.name: kind for kind in (OURS + STOCK if stock else STOCK + OURS) if kind.needs}


def kind_of(nlp: Language, name: str) -> Kind | None:
    """The kind of a pipeline's component, or `None` if it is no head or a custom one."""
    factory = nlp.get_pipe_meta(name).factory
    attribute = getattr(nlp.get_pipe(name), "cfg", {}).get("attribute")
    kinds = (kind for kind in OURS + STOCK if kind.factory == factory)
    return next((kind for kind in kinds if kind.config.get("attribute") == attribute), None)
