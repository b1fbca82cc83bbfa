"""Our heads' factories. spaCy imports this for every pipeline, so imports here stay light."""

from collections.abc import Callable
from typing import Any

from spacy.language import Language
from thinc.api import Model, registry

from ..words import multiword  # noqa: F401  (It registers `token._.words`.)

_TOKENS = {"@architectures": "spacy-listeners.LastLayerListener.v1"}
_DOCUMENTS = {"@architectures": "spacy-listeners.DocumentListener.v1"}


@Language.factory(
    "entity_tagger",
    assigns=["doc.ents", "token.ent_iob", "token.ent_type", "span._.score"],
    default_config={
        "model": {
            "@architectures": "spacy.Tagger.v2",
            "tok2vec": _TOKENS,
        },
        "scheme": "BILOU",
        "scorer": {"@scorers": "spacy.ner_scorer.v1"},
    },
    default_score_weights={"ents_f": 1.0, "ents_p": 0.0, "ents_r": 0.0, "ents_per_type": None},
)
def make_entity_tagger(
    nlp: Language, name: str, model: Model, scheme: str, scorer: Callable | None
) -> Any:
    """A component that sets named entities, each with a score, from a tag for each token."""
    from .entity_tagger.component import EntityTagger

    return EntityTagger(nlp.vocab, model, name, scheme, scorer)


@Language.factory(
    "text_embedder",
    assigns=["doc.vector", "doc._.text_vector"],
    default_config={
        "model": {
            "@architectures": "spacy-listeners.TextEmbedder.v1",
            "tok2vec": _DOCUMENTS,
        }
    },
    default_score_weights={"vector_cosine": 1.0},
)
def make_text_embedder(nlp: Language, name: str, model: Model) -> Any:
    """A component that sets `doc.vector` from the whole text, as a sentence model does."""
    from .text_embedder import TextEmbedder

    return TextEmbedder(nlp.vocab, model, name)


@Language.factory(
    "token_tagger",
    default_config={
        "model": {"@architectures": "spacy-listeners.TokenTagger.v1", "tok2vec": _TOKENS},
        "attribute": "tag",
        "overwrite": None,
        "scorer": None,
    },
)
def make_token_tagger(
    nlp: Language,
    name: str,
    model: Model,
    attribute: str,
    overwrite: bool | None,
    scorer: Callable | None,
) -> Any:
    """A component that sets each token's `tag`, `morph` with `pos`, `lemma` or `sent_start`."""
    from .token_tagger.component import TokenTagger

    return TokenTagger(nlp.vocab, model, name, attribute, overwrite, scorer)


@Language.factory(
    "graph_parser",
    assigns=["token.dep", "token.head", "token.is_sent_start", "doc.sents", "token._.dep_score"],
    default_config={
        "model": {"@architectures": "spacy-listeners.GraphParser.v1", "tok2vec": _TOKENS},
        "learn_tokens": False,
        "overwrite": True,
        "scorer": {"@scorers": "spacy.parser_scorer.v1"},
    },
    default_score_weights={"dep_uas": 0.5, "dep_las": 0.5, "dep_las_per_type": None, "sents_f": 0},
)
def make_graph_parser(
    nlp: Language,
    name: str,
    model: Model,
    learn_tokens: bool,
    overwrite: bool,
    scorer: Callable | None,
) -> Any:
    """A component that sets sentences and their dependency trees, with a score for each arc."""
    from .graph_parser.component import GraphParser

    return GraphParser(nlp.vocab, model, name, learn_tokens, overwrite, scorer)


@Language.factory(
    "text_classifier",
    assigns=["doc.cats"],
    default_config={
        "model": {
            "@architectures": "spacy-listeners.TextClassifier.v1",
            "exclusive_classes": True,
            "tok2vec": _DOCUMENTS,
        },
        "threshold": None,
        "scorer": None,
    },
    default_score_weights={"cats_score": 1.0, "cats_micro_f": 0.0, "cats_f_per_type": None},
)
def make_text_classifier(
    nlp: Language, name: str, model: Model, threshold: float | None, scorer: Callable | None
) -> Any:
    """A component that sets the probability of each category in `doc.cats`."""
    from .text_classifier.component import TextClassifier

    return TextClassifier(nlp.vocab, model, name, threshold, scorer)


@registry.layers("spacy-listeners.reduce_marked.v1")
def build_reduce_marked() -> Model:
    """Pooling for an `entity_tagger`: a token's first piece that it marks, or else the first."""
    from .entity_tagger.pooling import reduce_marked

    return reduce_marked()
