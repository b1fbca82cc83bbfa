"""Linking each listener to a shared encoder. Unlike spaCy, this counts disabled components too."""

from functools import partial
from typing import Any

from spacy.language import Language

from ..engine.engine import Engine
from .layers.find import listeners_of
from .layers.link import NO_ENCODER, Link
from .layers.listener import misfit


def wire(nlp: Language) -> None:
    for name, engine in encoders_before(nlp, None).items():
        engine.name = name
    for name, pipe in nlp.components:
        wire_head(nlp, name, pipe)


def wire_head(nlp: Language, name: str, head: Any) -> None:
    """Link the listeners of a component that has this name in the pipeline, or is about to."""
    for listener in listeners_of(head):
        link = listener.link
        link.head = name
        listener.layer.shims[0].place(nlp, link)  # type: ignore[attr-defined]
        if not listener.owns_engine:
            encoders = encoders_before(nlp, name)
            named = named_by(nlp, link.upstream, encoders)
            link.connect(encoders, named, partial(misfit, listener.layer))
            link.why_unlinked = _why_unlinked(nlp, link.upstream, named)


def encoders_before(nlp: Language, head: str | None) -> dict[str, Engine]:
    """The shared encoders before a component, by name. If there is no such component, all."""
    found = {}
    for name, pipe in nlp.components:
        if name == head:
            break
        if isinstance(engine := getattr(pipe, "engine", None), Engine):
            found[name] = engine
    return found


def named_by(nlp: Language, upstream: str, encoders: dict[str, Engine]) -> list[str]:
    """The encoders that an `upstream` can mean. Disabled ones count only if no other does."""
    names = [name for name in encoders if upstream in ("*", name)]
    return [name for name in names if name not in nlp.disabled] or names


def is_apart(nlp: Language, head: str, link: Link) -> bool:
    """Whether a listening head predicts from weights that no shared encoder before it has."""
    engine = link.copy or link.shared
    return bool(engine and engine.has_weights) and engine not in encoders_before(nlp, head).values()


def _why_unlinked(nlp: Language, upstream: str, named: list[str]) -> str:
    """The end of the error message for a listener, in case that it has found no encoder."""
    if named:
        return (
            f'has upstream = "*", which matches several encoders: {", ".join(map(repr, named))}. '
            "Set `upstream` to one of them."
        )
    if known := encoders_before(nlp, None):
        return (
            f"has upstream = {upstream!r}, and no such encoder comes before it. The pipeline's "
            f"encoders are: {', '.join(map(repr, sorted(known)))}. Put the one that you mean "
            "before the component, and check the spelling."
        )
    return NO_ENCODER
