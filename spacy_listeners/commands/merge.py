"""One pipeline with the components of several, each of which gives what it gave alone."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

from spacy.language import Language

from ..errors import ListenersError
from ..listeners.component import SharedEncoder, shared_encoders
from .joining import blank_like, check_alike, one_serves_both
from .replace import record

Names = dict[str, str]
"""For each component of a source, its name in the merged pipeline."""
CREDITS = ("name", "version", "description", "author", "email", "url", "license", "sources")


def merge(
    paths: Sequence[str], pipelines: Sequence[Language], rename: bool
) -> tuple[Language, list[Names]]:
    """The merged pipeline, which is to be saved and loaded before use, and each source's names.

    rename: Number the components whose names are taken. Encoders are always numbered.
    """
    check_alike(paths, pipelines)
    nlp = blank_like(pipelines)
    wanted = {name for each in pipelines for name in each.component_names}
    owners: dict[str, int] = {}
    names: list[Names] = [{} for _ in pipelines]
    for i, source in enumerate(pipelines):
        for name, pipe in source.components:
            new = _equal_encoder(nlp, pipe)
            if name in owners and one_serves_both(name, source, pipelines[owners[name]]):
                new = name
            if new is None:
                if name in owners and not (rename or isinstance(pipe, SharedEncoder)):
                    raise ListenersError(
                        f"{paths[owners[name]]} and {paths[i]} both have a component {name!r}. "
                        "Add --rename to number the later one."
                    )
                new = _numbered(name, {*wanted, *owners}) if name in owners else name
                nlp.add_pipe(name, new, source=source)
                owners[new] = i
            names[i][name] = new
    enabled = {own[name] for own, p in zip(names, pipelines, strict=True) for name in p.pipe_names}
    for name in set(nlp.component_names) - enabled:
        nlp.disable_pipe(name)
    nlp.meta.update(_scores_and_credits(pipelines, names))
    return nlp, names


def record_with(nlp: Language, names: Collection[str], texts: Sequence[str]) -> dict[str, Any]:
    """As `record`, with just these components, even those that are disabled."""
    asleep = nlp.disabled
    for name in nlp.component_names:
        (nlp.enable_pipe if name in names else nlp.disable_pipe)(name)
    found = record(nlp, texts)
    for name in nlp.component_names:
        (nlp.disable_pipe if name in asleep else nlp.enable_pipe)(name)
    return found


def under_new_names(recorded: dict[str, Any], names: Names) -> dict[str, Any]:
    return {key: {names[n]: each for n, each in part.items()} for key, part in recorded.items()}


def disturbed(merged: Language, names: Sequence[Names], texts: Sequence[str]) -> list[str]:
    """The components that write the same annotation as another source's, or that read it."""
    whole, found = record(merged, texts)["heads"], []
    for own in names:
        others = [name for name in merged.pipe_names if name not in own.values()]
        theirs = {each for name in others for each in merged.get_pipe_meta(name).assigns}
        with merged.select_pipes(disable=others):
            alone = record(merged, texts)
        for name, attributes in alone["heads"].items():
            # Several components can each add their own keys to these.
            single = set(attributes) - {"doc.cats", "doc.spans", "doc.tensor"}
            if single & theirs or any(attributes[each] != whole[name][each] for each in single):
                found.append(name)
    return found


def _equal_encoder(nlp: Language, pipe: Any) -> str | None:
    for name, other in shared_encoders(nlp).items() if isinstance(pipe, SharedEncoder) else ():
        if other.keep == pipe.keep and other.source.gives_same(pipe.source):
            return name
    return None


def _numbered(name: str, taken: set[str]) -> str:
    return next(new for i in count(2) if (new := f"{name}_{i}") not in taken)


def _scores_and_credits(pipelines: Sequence[Language], names: Sequence[Names]) -> dict[str, Any]:
    """Each source's are under "merged". A score that only one has is the whole pipeline's too."""
    scores = [each.meta.get("performance", {}) for each in pipelines]
    n_sources = Counter(key for each in scores for key, value in each.items() if value is not None)
    whole = {
        k: v for each in scores for k, v in each.items() if v is not None and n_sources[k] == 1
    }
    whole.pop("speed", None)
    parts = [
        {key: nlp.meta[key] for key in (*CREDITS, "performance", "merged") if key in nlp.meta}
        | {"components": list(own.values())}
        for nlp, own in zip(pipelines, names, strict=True)
    ]
    return {"performance": whole, "merged": parts}
