"""The copies that heads hold, and their turns, in a training checkpoint."""

from collections.abc import Mapping
from typing import Any

from spacy.language import Language

from ..encoder.weights.weight import Weight
from ..listeners.layers.find import listening
from ..listeners.layers.link import LEFT_OUT, UNANNOTATED, Link, Turns


def describe(nlp: Language, weights: dict[str, Weight]) -> dict[str, Any]:
    """What each listener needs on resuming. The tensors of its copy are added to `weights`."""
    described: dict[str, Any] = {}
    for name, link in _links(nlp).items():
        # The stored format keys each count by the reason for which steps were missed.
        described[name] = {"turns": {key: {UNANNOTATED: n} for key, n in vars(link.turns).items()}}
        if contents := link.copy and link.copy.contents():
            keys = {each: f"held/{weight.key}" for each, weight in contents.weights.items()}
            weights.update((keys[each], weight) for each, weight in contents.weights.items())
            described[name] |= {"state": contents.state_id, "why": link.why_held, "keys": keys}
    return described


def hold_all(nlp: Language) -> None:
    """Keep the job's first weights, for the heads that turn out not to have learned since."""
    for link in _links(nlp).values():
        link.hold(LEFT_OUT)


def restore(nlp: Language, described: Mapping[str, Any], weights: Mapping[str, Weight]) -> None:
    """Call this after `hold_all`, once the weights and all state ids are the checkpoint's."""
    for name, link in _links(nlp).items():
        saved = described.get(name, {})
        counts = (saved.get("turns", {}).get(key, {}) for key in ("missed", "patience"))
        link.turns = Turns(*(each.get(UNANNOTATED, 0) for each in counts))
        if link.shared:
            copy = {each: weights[key] for each, key in saved.get("keys", {}).items()}
            link.resume(saved.get("state", link.state_id), copy, saved.get("why"))


def _links(nlp: Language) -> dict[str, Link]:
    return {
        f"{name}/{i}": each.link
        for name, pipe in nlp.components
        for i, each in enumerate(listening(pipe))
    }
