"""Finding and editing this package's blocks in a pipeline's config."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from spacy.language import Language
from spacy.util import copy_config, registry, set_dot_to_object
from thinc.api import Config, Model

from ..engine.origin import Pretrained
from ..engine.settings import SETTING_NAMES, Settings
from ..errors import ListenersError
from .layers.find import Listener, listeners_of

Kind = Literal["Listener", "Transformer"]


def get_component(nlp: Language, name: str) -> Any:
    if name not in nlp.component_names:
        raise ListenersError(
            f"There is no component {name!r}. The pipeline has: {', '.join(nlp.component_names)}."
        )
    return nlp.get_pipe(name)


def our_blocks(
    block: Mapping[str, Any], *kinds: Kind, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Each of our config blocks of these kinds, with its path, but not those inside a wrapper."""
    for key, value in block.items():
        if isinstance(value, dict) and key != "wrapped_listener":
            name = value.get("@architectures", "")
            if name.startswith("spacy-listeners.") and any(f"{kind}." in name for kind in kinds):
                yield prefix + key, value
            else:
                yield from our_blocks(value, *kinds, prefix=f"{prefix}{key}.")


def listener_blocks(nlp: Language, head: str, whole: Config) -> list[tuple[Listener, str, Any]]:
    """Each listener of a component, with the path and the values of its block or its wrapper's.

    whole: The pipeline's config, interpolated.
    """
    listeners, config = listeners_of(nlp.get_pipe(head)), whole["components"][head]
    blocks = {
        path: block
        for path, block in our_blocks(config, "Listener", "Transformer")
        if "Listener." in block["@architectures"] or block.get("wrapped_listener")
    }
    if len(blocks) != len(listeners):
        raise ListenersError(
            f"{head!r} has {len(listeners)} listeners in its model and {len(blocks)} in its "
            "config, so it could not be loaded with a copy of the encoder. Pass each listener to "
            "its architecture as a config block."
        )
    paths = in_model_order(config, blocks)
    return [(each, path, blocks[path]) for each, path in zip(listeners, paths, strict=True)]


def in_model_order(config: Mapping[str, Any], blocks: Mapping[str, Any]) -> list[str]:
    """The paths of some of a head's blocks, in the order in which their layers stand in its model.

    Only the architecture knows that order. So this builds the model anew, with a listener in the
    place of each block, and with the block's path as that listener's `upstream`.
    """
    if len(blocks) < 2:
        return list(blocks)
    marked = copy_config({"model": config["model"]})
    for path, block in blocks.items():
        listener = block.get("wrapped_listener") or block
        if "Listener." not in listener["@architectures"]:
            listener = {"@architectures": "spacy-listeners.LastLayerListener.v1"}
        set_dot_to_object(marked, path, {**listener, "upstream": path})
    return [each.link.upstream for each in listeners_of(build(marked["model"]))]


def encoder_block(settings: Settings) -> dict[str, Any]:
    """The config block for these settings, for an encoder whose component has been removed."""
    origin = dict(vars(settings.origin))
    kind = "PretrainedTransformer" if isinstance(settings.origin, Pretrained) else "Transformer"
    return {
        "@architectures": f"spacy-listeners.{kind}.v1",
        **origin.pop("sizes", {}),
        **origin,
        **{name: getattr(settings, name) for name in SETTING_NAMES},
    }


def build(block: Mapping[str, Any]) -> Model:
    return registry.resolve({"model": dict(block)})["model"]


def inline_variables(nlp: Language, head: str) -> None:
    """Put values in the place of the config variables that replacing a listener would break.

    A variable that points into `[components]` would dangle once the encoder is removed, or come to
    mean the wrapper. And a block that is given as a variable cannot be edited.
    """
    config = nlp.config.interpolate()
    for name in nlp.component_names:
        blocks = name == head or nlp.get_pipe_meta(name).factory == "shared_encoder"
        inline(nlp.get_pipe_config(name), config["components"][name], blocks)


def inline(raw: dict[str, Any], resolved: Mapping[str, Any], blocks: bool) -> None:
    for key, value in raw.items():
        if isinstance(value, dict):
            inline(value, resolved[key], blocks)
        elif "${components." in repr(value) or (blocks and isinstance(resolved[key], dict)):
            raw[key] = copy.deepcopy(resolved[key])
