"""The copies that heads hold, and their turns, in a training checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from spacy.language import Language

from ..encoder.weights.weight import Weight
from ..listeners.layers.find import listening
from ..listeners.layers.link import Link
from ..listeners.layers.turns import LEFT_OUT, Turns


def describe(nlp: Language, weights: dict[str, Weight]) -> dict[str, Any]:
    """What each listener needs on resuming. The tensors of its copy are added to `weights`."""
    described: dict[str, Any] = {}
    for name, link in _links(nlp).items():
        described[name] = {"turns": asdict(link.wiring.turns)}
        if contents := link.wiring.held and link.wiring.held.engine.contents():
            keys = {each: f"held/{weight.key}" for each, weight in contents.weights.items()}
            weights.update((keys[each], weight) for each, weight in contents.weights.items())
            described[name] |= {"state": contents.state, "why": link.wiring.why_held, "keys": keys}
    return described


def hold_all(nlp: Language) -> None:
    """Keep the job's first weights, for the heads that turn out not to have learned since."""
    for link in _links(nlp).values():
        link.hold(LEFT_OUT)


def restore(nlp: Language, described: Mapping[str, Any], weights: Mapping[str, Weight]) -> None:
    """Call this after `hold_all`, once the weights and all state ids are the checkpoint's."""
    for name, link in _links(nlp).items():
        wiring, saved = link.wiring, described.get(name, {})
        wiring.turns = Turns(**saved.get("turns", {}))
        if wiring.source is None:
            continue
        state = saved.get("state", link.saved.state)
        is_behind = state != wiring.source.engine.history.state
        if not (is_behind and wiring.held and wiring.held.engine.history.state == state):
            wiring.held = None
            if "keys" in saved:  # It was left behind in the course of the job.
                wiring.held = wiring.source.copy(link.stated.view)
                engine = wiring.held.engine
                device = engine.snapshot.encoder.device
                engine.assign({n: weights[key].to(device) for n, key in saved["keys"].items()})
                engine.history.state = state
        if wiring.held:
            wiring.why_held = saved.get("why", wiring.why_held)
            wiring.held.engine.optimizer_keys.renew(keep_loan=False)  # The averages have moved on.


def _links(nlp: Language) -> dict[str, Link]:
    return {
        f"{name}/{i}": each.link
        for name, pipe in nlp.components
        for i, each in enumerate(listening(pipe))
    }
