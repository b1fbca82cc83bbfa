"""Keeping a sourced component's scores in `meta.json`, which spaCy writes anew in each training."""

from typing import Any

from spacy.language import Language
from spacy.util import load_meta

from ..files import find_pipeline

Scores = dict[str, dict[str, Any]]
"""For each sourced component that has not learned since: the `performance` of its source."""


def of_base_model(nlp: Language) -> Scores:
    """For the frozen components, if the config starts from a base model as `init --source` does.

    That model need have no component of ours, and then sourcing from it goes unnoticed.
    """
    config = nlp.config.interpolate()
    callback = config["initialize"].get("before_init") or {}
    if callback.get("@callbacks") != "spacy.copy_from_base_model.v1" or not callback.get("vocab"):
        return {}
    meta = load_meta(find_pipeline(callback["vocab"]) / "meta.json")
    frozen = set(config["training"]["frozen_components"]) & set(meta.get("components", ()))
    return dict.fromkeys(frozen, meta.get("performance", {}))


def restore(nlp: Language, sourced: Scores) -> None:
    """Put the sources' scores back where this training's corpus had nothing to measure them on."""
    performance = nlp.meta.get("performance")
    if not (performance and sourced):
        return
    weights = nlp.config["training"]["score_weights"]
    keys = {n: set(nlp.get_pipe_meta(n).default_score_weights or ()) for n in nlp.component_names}
    taken = set().union(*(each for name, each in keys.items() if name not in sourced))
    for name, old in sourced.items():
        for key in (keys.get(name, set()) - taken) & old.keys() & performance.keys():
            if not performance[key] or weights.get(key) is None:
                performance[key] = old[key]
