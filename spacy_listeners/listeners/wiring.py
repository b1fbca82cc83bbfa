"""Linking each listener to a shared encoder. Unlike spaCy, this counts disabled components too."""

from typing import Any

from spacy.language import Language

from ..errors import ListenersError
from .layers.find import Listener, listeners_of
from .layers.link import ELSEWHERE, Link
from .layers.listener import check_fit
from .layers.source import Source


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


def source_of(component: Any) -> Source | None:
    """What a shared encoder serves its listeners through. Any other component has none."""
    source = getattr(component, "source", None)
    return source if isinstance(source, Source) else None


def sources_before(nlp: Language, head: str | None) -> dict[str, Source]:
    """The shared encoders before a component, by name. For a name that is not there, all."""
    found = {}
    for name, pipe in nlp.components:
        if name == head:
            break
        if source := source_of(pipe):
            found[name] = source
    return found


def named_by(nlp: Language, upstream: str, sources: dict[str, Source]) -> list[str]:
    """The encoders that an `upstream` can mean. Enabled ones go before disabled ones."""
    names = [name for name in sources if upstream in ("*", name)]
    return [name for name in names if name not in nlp.disabled] or names


def is_apart(nlp: Language, head: str, link: Link) -> bool:
    """Whether a head predicts from weights that no shared encoder before it has."""
    source = link.wiring.held or link.wiring.source
    is_shared = source in sources_before(nlp, head).values()
    return source is not None and source.engine.has_weights and not is_shared


def _link(nlp: Language, listener: Listener, sources: dict[str, Source]) -> None:
    """A head goes by its weights. The config's `upstream` decides where those leave a choice."""
    link = listener.link
    if link.saved.renamed in sources:  # The two have just been loaded.
        link.attach(source := sources[link.saved.renamed])
        link.saved.renamed = None
        if link.saved.state == source.engine.history.state:
            link.join(source.engine)
    current, own = link.wiring.source, link.learned_with
    named = named_by(nlp, link.stated.upstream, sources)
    ranked = sorted(sources, key=lambda name: (sources[name] is not current, name not in named))
    equal = next((sources[n] for n in ranked if own and sources[n].gives_same(own)), None)
    if equal:
        if equal is not own:
            link.attach(equal)
            link.join(equal.engine)
        return

    has_learned, is_here = link.saved.state is not None, current in sources.values()
    chosen = sources[named[0]] if len(named) == 1 else None
    if is_here and (has_learned or not named):
        chosen = current  # It stays with its encoder, whatever that is called now.
    if chosen and (not own or _fits(listener, chosen)):
        link.hold(ELSEWHERE)
        link.attach(chosen)
    elif is_here or not (current and has_learned):  # Any other goes on with the one it came from.
        link.attach(None)
        link.wiring.problem = _problem(link.stated.upstream, named, list(sources_before(nlp, None)))


def _fits(listener: Listener, source: Source) -> bool:
    try:
        if source.engine.has_weights:
            check_fit(listener.layer, source.engine.snapshot.encoder.config)
    except ListenersError:
        return False
    return True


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
