"""Mistakes that only the whole pipeline shows."""

import warnings
from collections.abc import Collection
from typing import Any

from spacy import ty
from spacy.language import Language
from thinc.api import Model

from ..engine.finite import DIVERGED, is_finite
from ..engine.origin import Origin, Pretrained
from ..errors import ListenersError, ListenersWarning
from .layers.find import listeners_of
from .layers.transformer import nodes_of

OTHER_PLUGINS_LISTENERS = ("tok2vec-listener", "transformer-listener")


def check_heads(nlp: Language) -> None:
    """Refuse a head whose listener cannot give it what it needs."""
    has_other_encoder = any(
        isinstance(pipe, ty.ListenedToComponent)
        and nlp.get_pipe_meta(name).factory != "shared_encoder"
        for name, pipe in nlp.components
    )
    configs = nlp.config.interpolate()["components"]
    for name, pipe in nlp.components:
        model = getattr(pipe, "model", None)
        if not isinstance(model, Model):
            continue
        foreign = [node.name for node in model.walk() if node.name in OTHER_PLUGINS_LISTENERS]
        if foreign and not has_other_encoder:
            raise ListenersError(
                f"The component {name!r} has a {foreign[0]}, which cannot hear a shared_encoder "
                "and would give zeros. Write @architectures = "
                '"spacy-listeners.LastLayerListener.v1" in its `tok2vec` block.'
            )
        _check_rows(name, configs[name].get("model", {}))


def _check_rows(name: str, block: dict[str, Any]) -> None:
    """Refuse a listener that doesn't give token vectors in one of spaCy's own architectures."""
    if not block.get("@architectures", "").startswith("spacy."):
        return
    tok2vec = block.get("tok2vec", {})
    listener = (tok2vec.get("wrapped_listener") or tok2vec).get("@architectures", "")
    if listener.startswith("spacy-listeners.LayersListener."):
        raise ListenersError(
            f"The component {name!r} needs one vector for each token, and a LayersListener "
            "gives one for each layer. Write @architectures = "
            '"spacy-listeners.ScalarWeightingListener.v1" to mix the layers.'
        )
    if listener.startswith("spacy-listeners.DocumentListener."):
        raise ListenersError(
            f"The component {name!r} needs one vector for each token, and a DocumentListener "
            'gives one for each document. Write @architectures = "spacy-listeners.'
            'LastLayerListener.v1", or to classify texts make the model '
            '"spacy-listeners.TextClassifier.v1".'
        )


def check_parameters(nlp: Language, exclude: Collection[str]) -> None:
    """Refuse to save or load a head that would give nonsense in silence."""
    for name, pipe in nlp.components:
        nodes = nodes_of(pipe) if name not in exclude and listeners_of(pipe) else []
        if not is_finite(*(n.get_param(p) for n in nodes for p in n.param_names if n.has_param(p))):
            raise ListenersError(
                f"The parameters of {name!r} are not finite, so it can be neither saved nor "
                f"loaded. {DIVERGED} To keep the rest, exclude it."
            )


def warn_of_sentence_model(origin: Origin) -> None:
    """For an encoder without heads, whose user probably wants `doc.vector`.

    Under heads, a sentence model is an encoder like any other, and nothing of it is missed.
    """
    from ..encoder.hub import CheckpointFiles

    if not isinstance(origin, Pretrained) or origin.name is None:
        return
    if CheckpointFiles(origin.name, origin.revision).find("modules.json"):
        warnings.warn(
            f"{origin.name!r} is a sentence-transformers model. Its pooling is left out, so "
            "`doc.vector` is not its embedding. To get that, run `listeners import` on it.",
            ListenersWarning,
            stacklevel=2,
        )
