"""Finding and editing this package's blocks in a pipeline's config."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from spacy.language import Language

from ..errors import ListenersError


def get_component(nlp: Language, name: str) -> Any:
    if name not in nlp.component_names:
        raise ListenersError(
            f"There is no component {name!r}. The pipeline has: {', '.join(nlp.component_names)}."
        )
    return nlp.get_pipe(name)


def our_blocks(
    block: Mapping[str, Any], kind: Literal["Listener", "Transformer"], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Each block of this kind, with its path. Wrapped listeners are left out."""
    for key, value in block.items():
        if isinstance(value, dict) and key != "wrapped_listener":
            architecture = value.get("@architectures", "")
            if architecture.startswith("spacy-listeners.") and f"{kind}." in architecture:
                yield prefix + key, value
            else:
                yield from our_blocks(value, kind, f"{prefix}{key}.")


def inline_variables(nlp: Language, head: str) -> None:
    """Put values in the place of the variables that replacement would break.

    Those that point into `[components]` would dangle once the encoder is removed, or come to mean
    the wrapper. And a variable that stands for a whole block cannot be edited.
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
