"""The components' factories. spaCy imports this for every pipeline, so it stays light."""

from collections.abc import Callable
from typing import Any

from spacy.language import Language
from thinc.api import Model


@Language.factory(
    "shared_encoder",
    assigns=["doc.tensor"],
    default_config={
        "model": {"@architectures": "spacy-listeners.PretrainedTransformer.v1"},
        "keep": None,
    },
)
def make_shared_encoder(nlp: Language, name: str, model: Model, keep: str | None) -> Any:
    """A component that encodes each document once for all the listeners after it."""
    from ..listeners.component import SharedEncoder

    return SharedEncoder(nlp, model, name, keep)


@Language.factory(
    "entity_tagger",
    assigns=["doc.ents", "doc.spans", "token.ent_iob", "token.ent_type"],
    default_config={
        "model": {
            "@architectures": "spacy.Tagger.v2",
            "tok2vec": {"@architectures": "spacy-listeners.LastLayerListener.v1"},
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
    from ..heads.entity_tagger.component import EntityTagger

    return EntityTagger(nlp.vocab, model, name, scheme, scorer)


@Language.factory(
    "text_embedder",
    assigns=["doc.vector", "doc._.text_vector"],
    default_config={
        "model": {
            "@architectures": "spacy-listeners.TextEmbedder.v1",
            "tok2vec": {"@architectures": "spacy-listeners.DocumentListener.v1"},
        }
    },
    default_score_weights={"vector_cosine": 1.0},
)
def make_text_embedder(nlp: Language, name: str, model: Model) -> Any:
    """A component that sets `doc.vector` from the whole text, as a sentence model does."""
    from ..heads.text_embedder.component import TextEmbedder

    return TextEmbedder(nlp.vocab, model, name)
