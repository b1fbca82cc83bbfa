"""The shared component's factory. spaCy imports this for every pipeline, so it stays light."""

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
    from .component import SharedEncoder

    return SharedEncoder(nlp, model, name, keep)
