"""A description of a pipeline's encoders and listeners, and of the mistakes among them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from spacy.language import Language
from thinc.api import Model

from ..encoder.precision import resolve_precision
from ..encoder.weights.weight import Weight
from ..errors import ListenersError
from ..layers.listener import check_fit, listeners_in
from ..layers.shim import EncoderShim
from ..layers.transformer import get_shim, transformers_in
from ..pipeline.checks import check_heads
from ..pipeline.component import shared_encoders

FORMAT = 1


def describe(nlp: Language) -> dict[str, Any]:
    """Plain data. Without weights, as from a config, sizes are `None`."""
    frozen = nlp.config.interpolate()["training"].get("frozen_components", [])
    owners = {get_shim(e): name for name, pipe in nlp.components for e in transformers_in(pipe)}
    holders = Counter(weight for shim in owners for weight in set(_weights(shim)))
    shared = shared_encoders(nlp)
    components = [
        {
            "name": name,
            "factory": nlp.get_pipe_meta(name).factory,
            "disabled": name in nlp.disabled,
            "frozen": name in frozen,
            "listeners": [
                {"kind": each.name.removesuffix("_listener"), "encoder": _heard(each, owners)}
                for each in listeners_in(pipe)
            ],
            "encoders": [
                _describe_encoder(shim, owners, holders) | {"shared": name in shared}
                for shim, owner in owners.items()
                if owner == name
            ],
        }
        for name, pipe in nlp.components
    ]
    known = all(shim.lineage for shim in owners)
    return {
        "format": FORMAT,
        "components": components,
        "bytes_in_memory": _size(holders) if known else None,
        "bytes_on_disk": _size(w for shim in owners for w in _weights(shim)) if known else None,
        "errors": list(dict.fromkeys(_errors(nlp))),
        "warnings": list(dict.fromkeys(_warnings(nlp, frozen))),
    }


def _weights(shim: EncoderShim) -> list[Weight]:
    return list(shim.loaded.encoder.share().values()) if shim.lineage else []


def _size(weights: Any) -> int:
    return sum(weight.tensor.nbytes for weight in weights)


def _heard(listener: Model, owners: dict[EncoderShim, str]) -> str | None:
    link = listener.attrs["link"]
    return owners.get(link.source.shim) if link.source and not link.rivals else None


def _describe_encoder(
    shim: EncoderShim, owners: dict[EncoderShim, str], holders: Counter[Weight]
) -> dict[str, Any]:
    settings, weights = shim.settings, set(_weights(shim))
    return {
        "checkpoint": getattr(settings.origin, "name", None),
        "family": shim.loaded.encoder.config.family if weights else None,
        "precision": settings.precision,
        "precision_in_use": resolve_precision(settings.precision, shim.device, train=False),
        "frozen": settings.frozen,
        "frozen_layers": settings.frozen_layers,
        "lora_rank": settings.lora_rank,
        "shared_bytes": _size(w for w in weights if holders[w] > 1) if weights else None,
        "own_bytes": _size(w for w in weights if holders[w] == 1) if weights else None,
        "computes_with": [n for s, n in owners.items() if s is not shim and s.store is shim.store],
    }


def _errors(nlp: Language) -> Iterator[str]:
    try:
        check_heads(nlp)
    except ListenersError as error:
        yield str(error)
    sources = [encoder.source for encoder in shared_encoders(nlp).values()]
    for name, pipe in nlp.components:
        for listener in listeners_in(pipe):
            link = listener.attrs["link"]
            link.head = name
            try:
                source = link.resolve()
                if source.shim.lineage:
                    check_fit(listener, source.shim.loaded.encoder.config)
            except ListenersError as error:
                yield str(error)
                continue
            if source not in sources:
                yield (
                    f"{name!r} listens to {source.name!r}, which is not in this pipeline. Source "
                    'that too, or add `replace_listeners = ["model.tok2vec"]`.'
                )


def _warnings(nlp: Language, frozen: list[str]) -> Iterator[str]:
    for name, encoder in shared_encoders(nlp).items():
        shim = encoder.source.shim
        links = [
            (head, listener.attrs["link"])
            for head, pipe in nlp.components
            for listener in listeners_in(pipe)
            if listener.attrs["link"].source is encoder.source
        ]
        if not links:
            yield f"Nothing listens to {name!r}. Remove it, unless you need `doc.tensor`."
        taught = any(head not in frozen and link.grad_factor for head, link in links)
        learns = taught and name not in frozen and not shim.settings.frozen
        for head, link in links:
            fix = "Give it its own copy with `replace_listeners`"
            if name in nlp.disabled and head not in nlp.disabled:
                yield f"{head!r} listens to {name!r}, which is disabled. {fix}, or enable that."
            if head in frozen and learns:
                yield f"{head!r} is frozen, but training changes its encoder {name!r}. {fix}."
            if link.lineage not in (None, shim.lineage):
                yield (
                    f"{head!r} was trained on another encoder than {name!r}. Train it again, or "
                    'source it with `replace_listeners = ["model.tok2vec"]`.'
                )
