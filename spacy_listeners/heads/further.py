"""Getting a trained head ready to learn from another corpus, which may have other labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from spacy.language import Language
from spacy.training import Example
from spacy.util import resolve_dot_names

from ..errors import ListenersError
from ..listeners.configure import configure_components
from ..listeners.layers.find import listening
from .base import Head
from .entity_tagger.tag_set import OUTSIDE
from .kinds import ANNOTATIONS, Kind, kind_of
from .outputs import output_layer
from .text_classifier.holding import hold_labels

GROWING = ("cats", "ents", "dep")
"""The annotations for which spaCy's own heads can take new labels after training."""
NEW_TAG_MARGIN = 3.0


def extend_heads(
    heads: Mapping[str, str], components: Mapping[str, Mapping[str, Any]], nlp: Language
) -> Language:
    """The work of `extend.v1`."""
    config, settings = nlp.config.interpolate(), dict(components)
    (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
    examples, held = list(corpus(nlp)), {}
    for name, owner in heads.items():
        lacking = compare_labels(nlp, name, examples)[1]
        if isinstance(pipe := nlp.get_pipe(name), Head):
            pipe.keeps_temperature = bool(lacking - {"ROOT", "dep"})
        if lacking and kind_to_train(nlp, name).reads_documents:
            held[name], settings[owner] = lacking, {"frozen": True}
            if owner == name and listening(nlp.get_pipe(name)):
                del settings[owner]  # The shared encoder doesn't learn, so it needs no copy.
    configure_components(settings, nlp)
    for name in heads:
        add_labels(nlp, name, examples)
        if name in held:
            hold_labels(nlp, nlp.get_pipe(name), held[name], examples)
    return nlp


def kind_to_train(nlp: Language, name: str) -> Kind:
    """The kind of a component that is to be trained further."""
    kind = kind_of(nlp, name)
    if not kind or not kind.needs or name == "entity_linker":
        raise ListenersError(f"The source's {name!r} is not a head that `init` can train further.")
    return kind


def compare_labels(nlp: Language, name: str, examples: Sequence[Example]) -> tuple[set, set]:
    """The labels that only the examples have, and those that only the head has."""
    kind, pipe = kind_to_train(nlp, name), nlp.get_pipe(name)
    if not kind.has_labels:
        return set(), set()
    found = {label for each in examples for label in ANNOTATIONS[kind.needs or ""](each.y, pipe)}
    known = set(pipe.labels)  # type: ignore[attr-defined]
    if kind.needs == "morph":
        known = {feature for label in known for feature in label.split("|")}
    return found - known - {"ROOT", "S" * (kind.needs == "sent_start")}, known - found


def add_labels(nlp: Language, name: str, examples: Sequence[Example]) -> None:
    """Give the head the labels of the examples, or say why it cannot take them."""
    pipe: Any = nlp.get_pipe(name)
    if isinstance(pipe, Head):
        n_old = len(pipe.outputs)
        pipe.add_labels_from(examples)
        if kind_to_train(nlp, name).needs == "ents" and OUTSIDE in pipe.outputs[:n_old]:
            _start_as_outside(pipe, n_old)
        return
    new = sorted(compare_labels(nlp, name, examples)[0])
    can_grow = kind_to_train(nlp, name).needs in GROWING and "resize_output" in pipe.model.attrs
    if new and not can_grow:
        raise ListenersError(
            f"{name!r} is spaCy's own head, which cannot take the new labels {', '.join(new[:5])}. "
            "Train a new pipeline on both corpora, with --checkpoint in place of --source."
        )
    for label in new:
        pipe.add_label(label)


def _start_as_outside(tagger: Head, n_old: int) -> None:
    """Let the new tags start just below "O". From zero, so rare a tag takes long to catch up."""
    layer, outside = output_layer(tagger.model), tagger.outputs.index(OUTSIDE)
    for name, margin in (("W", 0), ("b", NEW_TAG_MARGIN)):
        values = layer.get_param(name).copy()
        values[n_old:] = values[outside] - margin
        layer.set_param(name, values)
