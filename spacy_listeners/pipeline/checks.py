"""Mistakes in a config that only the whole pipeline shows."""

from spacy import ty
from spacy.language import Language
from thinc.api import Model

from ..errors import ListenersError

OTHER_PLUGINS_LISTENERS = ("tok2vec-listener", "transformer-listener")


def check_heads(nlp: Language) -> None:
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
        block = configs[name].get("model", {})
        if block.get("@architectures", "").startswith("spacy."):
            listener = block.get("tok2vec", {}).get("@architectures", "")
            if listener.startswith("spacy-listeners.LayersListener."):
                raise ListenersError(
                    f"The component {name!r} needs one vector for each token, and a LayersListener "
                    "gives one for each layer. Write @architectures = "
                    '"spacy-listeners.ScalarWeightingListener.v1" to mix the layers.'
                )
