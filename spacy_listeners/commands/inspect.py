"""A description of a pipeline's encoders and listeners, and of the mistakes among them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from spacy.language import Language

from ..encoder.devices import resolve_precision
from ..encoder.weights.weight import Weight
from ..engine.engine import Engine
from ..engine.stages import Stage
from ..errors import ListenersError
from ..listeners.component import check_heads, shared_encoders
from ..listeners.layers.find import listeners_of, listening
from ..listeners.layers.listener import misfit
from ..listeners.layers.transformer import engines_in

FORMAT = 1


def describe(nlp: Language) -> dict[str, Any]:
    """The report of `inspect --json`. Sizes are `None` if the encoders have no weights."""
    frozen = nlp.config.interpolate()["training"].get("frozen_components", [])
    owners = {e: name for name, pipe in nlp.components for e in engines_in(pipe)}
    holders = Counter(weight for engine in owners for weight in set(_weights(engine)))
    shared = shared_encoders(nlp)
    branches = _branches(owners, nlp.disabled)
    components = [
        {
            "name": name,
            "factory": nlp.get_pipe_meta(name).factory,
            "disabled": name in nlp.disabled,
            "frozen": name in frozen,
            "listeners": [
                {
                    "kind": each.layer.name.removesuffix("_listener"),
                    "encoder": owners.get(each.link.shared or each.engine),  # type: ignore[arg-type]
                }
                for each in listening(pipe)
            ],
            "encoders": [
                _describe_encoder(engine, owners, holders)
                | branches[engine]
                | {"shared": name in shared}
                for engine, owner in owners.items()
                if owner == name
            ],
        }
        for name, pipe in nlp.components
    ]
    known = all(engine.has_weights for engine in owners)
    return {
        "format": FORMAT,
        "components": components,
        "passes": round(sum(each["passes"] for each in branches.values()), 3) if known else None,
        "bytes_in_memory": _size(holders) if known else None,
        "bytes_on_disk": _size(w for engine in owners for w in _weights(engine)) if known else None,
        "errors": list(dict.fromkeys(_errors(nlp))),
        "warnings": list(dict.fromkeys(_warnings(nlp))),
    }


def _branches(owners: dict[Engine, str], disabled: list[str]) -> dict[Engine, dict[str, Any]]:
    """Each encoder's layers in common with an earlier one, and the share of a pass that it adds."""
    first_to_run: dict[Stage, str] = {}
    found = {}
    for engine, name in sorted(owners.items(), key=lambda pair: pair[1] in disabled):
        layers = engine.snapshot.stages[1:] if engine.has_weights else []
        common = [stage for stage in layers if stage in first_to_run]
        n_own = 0 if name in disabled else len(layers) - len(common)
        found[engine] = {
            "layers": len(layers) or None,
            "shared_layers": len(common) if layers else None,
            "branches_from": first_to_run[common[-1]] if common else None,
            "passes": n_own / len(layers) if layers else None,
        }
        first_to_run = dict.fromkeys(layers, name) | first_to_run
    return found


def _weights(engine: Engine) -> list[Weight]:
    return list(engine.snapshot.encoder.weights.values()) if engine.has_weights else []


def _size(weights: Any) -> int:
    return sum(weight.nbytes for weight in weights)


def _describe_encoder(
    engine: Engine, owners: dict[Engine, str], holders: Counter[Weight]
) -> dict[str, Any]:
    settings, weights = engine.settings, set(_weights(engine))
    encoder = engine.snapshot.encoder if weights else None
    return {
        "checkpoint": getattr(settings.origin, "name", None),
        "family": encoder and encoder.config.family,
        "precision": settings.precision,
        "precision_in_use": encoder.precision
        if encoder
        else resolve_precision(settings.precision, engine.device, train=False),
        "runtime": encoder and (f"native {encoder.kernel}" if encoder.kernel else "torch"),
        "frozen": settings.frozen,
        "frozen_layers": settings.frozen_layers,
        "lora_rank": settings.lora_rank,
        "shared_bytes": _size(w for w in weights if holders[w] > 1) if weights else None,
        "own_bytes": _size(w for w in weights if holders[w] == 1) if weights else None,
        "computes_with": [
            name
            for other, name in owners.items()
            if other is not engine and weights and other in engine.snapshot.stages[-1].engines()
        ],
    }


def _errors(nlp: Language) -> Iterator[str]:
    try:
        check_heads(nlp)
    except ListenersError as error:
        yield str(error)
    for _, pipe in nlp.components:
        for listener in listening(pipe):
            try:
                message = misfit(listener.layer, listener.link.resolve())
            except ListenersError as error:
                message = str(error)
            if message:
                yield message


def _warnings(nlp: Language) -> Iterator[str]:
    heard = {each.link.shared for _, pipe in nlp.components for each in listening(pipe)}
    for name, encoder in shared_encoders(nlp).items():
        if encoder.engine not in heard:
            yield f"Nothing listens to {name!r}. Remove it, unless you need `doc.tensor`."
    for _, pipe in nlp.components:
        for each in listeners_of(pipe):
            if each.engine and (message := each.link.mismatch(each.engine)):
                yield message
