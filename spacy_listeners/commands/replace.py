"""Replacing the listeners of a whole pipeline, and removing the encoders that nothing needs."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from spacy.language import Language

from ..listeners.blocks import get_component, inline_variables
from ..listeners.component import shared_encoders
from ..listeners.layers.find import listening
from ..listeners.replace import replace_listeners

FALLBACK_TEXTS = ["On 3 May, Acme Ltd. didn't open its office in New York. Why not?", "42"]


def sample_texts(nlp: Language) -> list[str]:
    """spaCy's example sentences for the language, and a text that needs several windows."""
    module = f"spacy.lang.{nlp.lang}"
    known = find_spec(module) and find_spec(f"{module}.examples")
    texts = [*(import_module(f"{module}.examples").sentences if known else []), *FALLBACK_TEXTS]
    return [*texts, " ".join(texts * 20)[:2000]]


def listening_heads(nlp: Language, among: Sequence[str]) -> list[str]:
    return [name for name in among if listening(get_component(nlp, name))]


def detach(nlp: Language, heads: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    """Give the heads their own encoders, and return the names of the removed components.

    Those are the `unwanted` ones, and each shared encoder that is left without listeners.
    """
    for head in heads:
        replace_listeners(nlp, head)
    heard = {
        listener.link.shared
        for name, pipe in nlp.components
        if name not in unwanted
        for listener in listening(pipe)
    }
    idle = [n for n, e in shared_encoders(nlp).items() if e.engine not in heard and not e.keep]
    removed = [name for name in nlp.component_names if name in (*unwanted, *idle)]
    inline_variables(nlp, "")
    for name in removed:
        nlp.remove_pipe(name)
    _remove_from_training(nlp.config, removed)
    return removed


def _remove_from_training(config: Any, names: Sequence[str]) -> None:
    """Take the names out of the training settings, so that the config can be trained again."""
    training = config["training"]
    for listed in (training.get("frozen_components"), training.get("annotating_components")):
        if isinstance(listed, list):
            listed[:] = [name for name in listed if name not in names]
    for callback, key in (
        (config["initialize"].get("after_init"), "components"),
        (training.get("before_update"), "steps"),
    ):
        if callback and callback["@callbacks"].startswith("spacy-listeners.") and key in callback:
            callback[key] = {n: value for n, value in callback[key].items() if n not in names}
