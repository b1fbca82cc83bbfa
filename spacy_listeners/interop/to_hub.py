"""Writing an encoder as a Hugging Face folder, with its head if that has an equal there."""

import warnings
from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language
from thinc.api import to_numpy

from ..engine.snapshot import Snapshot
from ..errors import ListenersError, ListenersWarning
from ..heads.kinds import kind_of
from ..listeners.layers.find import listeners_of, listening
from .classifiers import write_classifier
from .exporter import find_encoder, write_checkpoint
from .from_hub import linear_layers
from .hub_head import Head, Linear, Unfit
from .sentence_models import write_modules


def export(nlp: Language, component: str | None, folder: Path) -> list[str]:
    """Fill the folder. Returns a line about each head that was written or left out.

    component: A shared encoder, which is written alone, or a head. By default, the pipeline's
        encoder is written with its head, if it has exactly one that may have an equal.
    """
    blocks = nlp.config.interpolate()["components"]
    snapshots = {
        name: engine.snapshot
        for name, pipe in nlp.components
        if len(found := listeners_of(pipe)) == 1 and _may_have_equal(nlp, name, blocks[name])
        if (engine := found[0].engine)
    }
    if component in snapshots:
        snapshot, heads = snapshots[component], [component]
    else:
        snapshot = find_encoder(nlp, component)
        heads = [] if component else [name for name, own in snapshots.items() if own is snapshot]

    report = []
    if len(heads) == 1:
        try:
            return _write_with_head(nlp, heads[0], blocks[heads[0]], snapshot, folder)
        except Unfit as reason:
            if component and listening(nlp.get_pipe(component)):  # Only the head can be meant.
                raise ListenersError(f"{component!r} cannot be exported: {reason}") from None
            report = [f"{heads[0]}: left out, because {reason}"]
    elif heads:
        report = [f"{', '.join(heads)}: left out. A folder holds one head: name it in --component"]
    write_checkpoint(snapshot, folder)
    return report


def _may_have_equal(nlp: Language, name: str, block: dict[str, Any]) -> bool:
    wanted = (kind := kind_of(nlp, name)) and kind.exports_with
    return bool(wanted) and block["model"].get("@architectures") == wanted


def _write_with_head(
    nlp: Language, name: str, block: dict[str, Any], snapshot: Snapshot, folder: Path
) -> list[str]:
    """Nothing is written if this raises `Unfit`."""
    component: Any = nlp.get_pipe(name)
    (listener,) = listeners_of(component)
    engine: Any = listener.engine
    tok2vec = block["model"]["tok2vec"]
    tok2vec = tok2vec.get("wrapped_listener") or tok2vec
    if not tok2vec["@architectures"].startswith("spacy-listeners."):
        raise Unfit("it has layers of its own after the listener. Train it without them.")
    if tok2vec.get("linear_map"):
        raise Unfit("its listener has a linear map, for which `transformers` has no place.")
    linears = [
        Linear(*(numpy.ascontiguousarray(to_numpy(layer.get_param(param))) for param in "Wb"))
        for layer in linear_layers(component.model)
    ]
    if (temperature := getattr(component, "temperature", 1)) != 1:  # It divides the logits.
        linears[-1] = Linear(*(part / temperature for part in linears[-1]))
    labels = list(getattr(component, "tags", None) or component.labels)
    config = {"model": block["model"] | {"tok2vec": tok2vec}}
    head = Head(block["factory"], config, linears, labels, {"prompt": engine.settings.prompt})
    if head.factory == "text_embedder":
        write_modules(head, snapshot, folder)
        write_checkpoint(snapshot, folder)
        report = [f"{name}: written for sentence-transformers"]
    elif engine.settings.prompt:
        raise Unfit("its encoder has a `prompt`, which `transformers` would not add.")
    else:
        task = write_classifier(head, snapshot.encoder.config)
        write_checkpoint(snapshot, folder, task)
        report = [f"{name}: written as {task.hf['architectures'][0]}"]
    if message := listener.link.mismatch(engine):
        warnings.warn(message, ListenersWarning, stacklevel=2)
    if engine.settings.pieces != "raw-text":
        report.append(
            'Its encoder lacks pieces = "raw-text", so the output differs where a piece covers '
            "two of spaCy's tokens"
        )
    return report
