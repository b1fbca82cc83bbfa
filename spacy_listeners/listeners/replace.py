"""Giving a head its own encoder: the hooks for `nlp.replace_listeners`, and our own function."""

import copy
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from spacy.language import Language
from spacy.util import set_dot_to_object
from thinc.api import Model

from ..errors import ListenersError, ListenersWarning
from .blocks import get_component, inline_variables, our_blocks
from .host import host
from .layers.listener import listeners_in
from .layers.transformer import get_engine
from .layers.wrapper import wrapper

_PIPELINES: WeakSet[Language] = WeakSet()
"""spaCy shows the config hook two blocks and no pipeline. It finds the pipeline among these."""

_USE_OURS = "Call `spacy_listeners.replace_listeners(nlp, component_name)` instead."


def replace_listeners(
    nlp: Language, component: str, *, upstream: str | None = None, **settings: Any
) -> None:
    """Give a component its own copy of the encoder for each of its listeners.

    Unlike `nlp.replace_listeners`, this finds the listeners itself, however many there are and
    wherever they lie, and works on disabled components. If it fails, nothing has changed.

    upstream: Replace only the listeners of the shared encoder with this name.
    settings: Encoder settings for the copy, such as `lora_rank`. It inherits the others.
    """
    head = get_component(nlp, component)
    get_component(nlp, upstream or component)
    names = {getattr(pipe, "model", None): name for name, pipe in nlp.components}
    encoders = {}
    wrappers = {}
    for listener in listeners_in(head):
        link = listener.attrs["link"]
        source = link.resolve()
        if source.model not in names:
            raise ListenersError(
                f"{component!r} listens to {source.name!r}, which is not in this pipeline. Replace "
                "its listeners in the pipeline that has the encoder, before you remove or leave it."
            )
        if upstream in (None, names[source.model]):
            encoders[link.stated.upstream] = names[source.model]
            copied = source.model.copy()
            wrappers[listener] = replace_listener(copied, listener, None)
            get_engine(copied).prepare_change(settings)()
    if not wrappers:
        raise ListenersError(
            f"{component!r} has no listener to {repr(upstream) if upstream else 'an encoder'}. "
            "Name a head that has not been replaced yet."
        )
    blocks = {
        path: block
        for path, block in our_blocks(nlp.config.interpolate()["components"][component], "Listener")
        if block.get("upstream", "*") in encoders
    }
    in_config = Counter(block.get("upstream", "*") for block in blocks.values())
    if in_config != Counter(listener.attrs["link"].stated.upstream for listener in wrappers):
        raise ListenersError(
            f"{component!r} has {len(wrappers)} listeners in its model and {len(blocks)} in its "
            "config, so it could not be loaded after replacement. Pass each listener to its "
            "architecture as a config block."
        )

    inline_variables(nlp, component)
    host(nlp)
    for path, block in blocks.items():
        encoder = nlp.get_pipe_config(encoders[block.get("upstream", "*")])["model"]
        set_dot_to_object(
            nlp.get_pipe_config(component), path, _wrap_block(encoder | settings, block)
        )
    for listener, replacement in wrappers.items():
        if head.model is listener:
            head.model = replacement
        else:
            head.model.replace_node(listener, replacement)
        listener.attrs["link"].attach(None)


def install_hooks(nlp: Language, encoder: Model) -> None:
    _PIPELINES.add(nlp)
    host(nlp)
    encoder.attrs["replace_listener"] = replace_listener
    encoder.attrs["replace_listener_cfg"] = replace_listener_cfg


def replace_listener(copied_encoder: Model, listener: Model, component: Any) -> Model:
    """The wrapper for a listener, which gives what that gave, also under `use_params`."""
    link = listener.attrs["link"]
    engine = link.resolve().engine
    if message := link.mismatch(engine):
        warnings.warn(message, ListenersWarning, stacklevel=2)
    get_engine(copied_encoder).optimizer_keys.borrow_from(engine.optimizer_keys)
    # Unlike `Model.copy`, this keeps the ids by which an optimizer knows the listener's layers.
    return wrapper(copied_encoder, copy.deepcopy(listener))


def replace_listener_cfg(encoder_block: Any, listener_block: Any) -> dict[str, Any]:
    """spaCy's hook for the config: the block that takes the place of a listener's block.

    spaCy passes the head's `model.tok2vec`, whatever path the user gave, and cannot undo its edits.
    So all checks come first.
    """
    for nlp in list(_PIPELINES):
        models = {name: nlp.get_pipe_config(name).get("model") for name in nlp.component_names}
        for name, model in models.items():
            if isinstance(model, dict) and model.get("tok2vec") is listener_block:
                resolved = nlp.config.interpolate()["components"][name]
                _check_only_listener(resolved["model"]["tok2vec"], resolved)
                for listener in listeners_in(nlp.get_pipe(name)):
                    listener.attrs["link"].resolve()
                inline_variables(nlp, name)
                encoder = next(n for n, block in models.items() if block is encoder_block)
                return _wrap_block(nlp.get_pipe_config(encoder)["model"], model["tok2vec"])
    # The encoder was sourced or unpickled, so only the two blocks can be seen.
    if "${components." in repr((encoder_block, listener_block)):
        raise ListenersError(f"The config has variables that cannot be resolved here. {_USE_OURS}")
    _check_only_listener(listener_block, {"tok2vec": listener_block})
    return _wrap_block(encoder_block, listener_block)


def _check_only_listener(block: Any, head_config: Mapping[str, Any]) -> None:
    if [found for _, found in our_blocks(head_config, "Listener")] != [block]:
        raise ListenersError(
            "`nlp.replace_listeners` can only replace a component's single listener, at "
            f"`model.tok2vec`. {_USE_OURS}"
        )


def _wrap_block(encoder_block: Mapping[str, Any], listener_block: Any) -> dict[str, Any]:
    return copy.deepcopy({**encoder_block, "wrapped_listener": listener_block})
