"""Linking each listener to a shared encoder. Unlike spaCy, this counts disabled components too."""

from typing import Any

from spacy.language import Language

from .layers.find import Listener, listeners_of
from .source import SharedSource


def wire(nlp: Language) -> None:
    for name, pipe in nlp.components:
        if source := source_of(pipe):
            source.name = name
    for name, pipe in nlp.components:
        wire_head(nlp, name, pipe)


def wire_head(nlp: Language, name: str, head: Any) -> None:
    """Wire a component that has this name in the pipeline, or is about to get it."""
    for listener in listeners_of(head):
        listener.link.wiring.head = name
        listener.layer.shims[0].place(nlp, name)  # type: ignore[attr-defined]
        if not listener.owns_engine:
            _link(nlp, listener, sources_before(nlp, name))


def source_of(component: Any) -> SharedSource | None:
    """What a shared encoder serves its listeners through. Any other component has none."""
    source = getattr(component, "source", None)
    return source if isinstance(source, SharedSource) else None


def sources_before(nlp: Language, head: str | None) -> dict[str, SharedSource]:
    """The shared encoders before a component, by name. For a name that is not there, all."""
    found = {}
    for name, pipe in nlp.components:
        if name == head:
            break
        if source := source_of(pipe):
            found[name] = source
    return found


def named_by(nlp: Language, upstream: str, sources: dict[str, SharedSource]) -> list[str]:
    """The encoders that an `upstream` can mean. Enabled ones go before disabled ones."""
    names = [name for name in sources if upstream in ("*", name)]
    return [name for name in names if name not in nlp.disabled] or names


def _link(nlp: Language, listener: Listener, sources: dict[str, SharedSource]) -> None:
    link = listener.link
    upstream, current = link.stated.upstream, link.wiring.source
    named = named_by(nlp, upstream, sources)
    has_learned = link.saved.state is not None
    if link.saved.renamed in sources:
        link.attach(sources[link.saved.renamed])
        link.saved.renamed = None
    elif current in sources.values() and (has_learned or not named):
        pass  # It stays with its encoder, whatever that is called now.
    elif len(named) == 1:
        link.attach(sources[named[0]])
    elif not (current and has_learned):
        link.attach(None)
        link.wiring.problem = _problem(upstream, named, list(sources_before(nlp, None)))


def _problem(upstream: str, named: list[str], known: list[str]) -> str | None:
    if named:
        return (
            f'has upstream = "*", which matches several encoders: {", ".join(map(repr, named))}. '
            "Set `upstream` to one of them."
        )
    if known:
        return (
            f"has upstream = {upstream!r}, and no such encoder comes before it. The pipeline's "
            f"encoders are: {', '.join(map(repr, sorted(known)))}. Put the one that you mean "
            "before the component, and check the spelling."
        )
    return None
