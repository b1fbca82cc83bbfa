"""One pipeline with the components of several, each of which gives what it gave alone."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from itertools import count
from typing import Any

import spacy
from spacy.language import Language

from ..errors import ListenersError
from ..heads.agreement import INPUT, observe
from ..listeners.component import SharedEncoder, shared_encoders
from ..listeners.layers.transformer import nodes_of

Names = dict[str, str]
"""For a source's components or categories, their names in the merged pipeline."""
KEYED = ("doc.cats", "doc.spans", "doc.tensor")
"""Several components can set these without undoing each other's work."""
CREDITS = ("name", "version", "description", "author", "email", "url", "license", "sources")
CALLBACKS = ("before_creation", "after_creation", "after_pipeline_creation")


def merge(
    paths: Sequence[str], pipelines: Sequence[Language], rename: bool
) -> tuple[Language, list[Names]]:
    """The merged pipeline, which is to be saved and loaded before use, and each source's names.

    rename: Number the components whose names are taken. Encoders are always numbered.
    """
    check_alike(paths, pipelines)
    _check_words(paths, pipelines)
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


def separate_categories(
    paths: Sequence[str], pipelines: Sequence[Language], rename: bool
) -> list[Names]:
    """Number each category that an earlier pipeline has too, since `doc.cats` has one score a name.

    This edits the pipelines' classifiers, and returns each pipeline's new names of categories.
    """
    classifiers: list[list[Any]] = [
        [p for n, p in nlp.components if nodes_of(p) and "doc.cats" in nlp.get_pipe_meta(n).assigns]
        for nlp in pipelines
    ]
    labels = [{x for pipe in own for x in getattr(pipe, "labels", ())} for own in classifiers]
    taken, renamed = set().union(*labels), []
    for i, own in enumerate(classifiers):
        names: Names = {}
        for label in sorted(labels[i] & set().union(*labels[:i])):
            if not rename or not all("labels" in getattr(pipe, "cfg", ()) for pipe in own):
                raise ListenersError(
                    f"{paths[i]} and an earlier pipeline both have the category {label!r}, and "
                    "`doc.cats` holds one score for it. "
                    + ("Rename it in one." if rename else "Add --rename to number the later one.")
                )
            taken.add(names.setdefault(label, _numbered(label, taken)))
        for cfg in (pipe.cfg for pipe in own if names):
            cfg["labels"] = [names.get(label, label) for label in cfg["labels"]]
            if cfg.get("positive_label") in names:
                cfg["positive_label"] = names[cfg["positive_label"]]
        renamed.append(names)
    return renamed


def _check_words(paths: Sequence[str], pipelines: Sequence[Language]) -> None:
    """Refuse to put a head after another pipeline's component that changes the words."""
    changer = None
    for path, nlp in zip(paths, pipelines, strict=True):
        metas = {name: nlp.get_pipe_meta(name) for name in nlp.pipe_names}
        reads_words = any(set(meta.assigns) - {"doc.cats", "doc.tensor"} for meta in metas.values())
        if changer and reads_words:
            raise ListenersError(
                f"{changer} joins or splits words, so the components of {path} would get other "
                "words than they were made for. Name that pipeline last, or keep the two apart."
            )
        changer = next((f"{n!r} in {path}" for n, m in metas.items() if m.retokenizes), changer)


def disturbed(merged: Language, names: Sequence[Names], texts: Sequence[str]) -> list[str]:
    """The components that write the same annotation as another source's, or that read it."""
    whole, found = observe(merged, texts, exact=True)["heads"], []
    for own in names:
        others = [name for name in merged.pipe_names if name not in own.values()]
        theirs = {each for name in others for each in _writes(merged, name)}
        alone = observe(merged, texts, set(merged.pipe_names) - set(others), exact=True)["heads"]
        for name, attributes in alone.items():
            single = set(attributes) - {INPUT, *KEYED}
            differs = any(attributes[each] != whole[name][each] for each in single)
            if differs or _writes(merged, name) & theirs:
                found.append(name)
    return found


def _writes(nlp: Language, name: str) -> set[str]:
    """What a component would overwrite: attributes, and its key in `doc.spans`."""
    assigns = set(nlp.get_pipe_meta(name).assigns)
    key = "doc.spans" in assigns and nlp.get_pipe_config(name).get("spans_key")
    return assigns - set(KEYED) | ({f"doc.spans[{key}]"} if key else set())


def _equal_encoder(nlp: Language, pipe: Any) -> str | None:
    for name, other in shared_encoders(nlp).items() if isinstance(pipe, SharedEncoder) else ():
        if other.keep == pipe.keep and other.engine.gives_same(pipe.engine):
            return name
    return None


def _numbered(name: str, taken: set[str]) -> str:
    return next(new for i in count(2) if (new := f"{name}_{i}") not in taken)


def _scores_and_credits(pipelines: Sequence[Language], names: Sequence[Names]) -> dict[str, Any]:
    """The meta: each source's under "merged", and as "performance" the scores that only one has."""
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


def check_alike(paths: Sequence[str], pipelines: Sequence[Language]) -> None:
    """Refuse pipelines that differ in something of which a pipeline has only one."""
    first = pipelines[0]
    for path, nlp in zip(paths[1:], pipelines[1:], strict=True):
        if nlp.lang != first.lang:
            raise ListenersError(
                f"{paths[0]} is for the language {first.lang!r}, and {path} for {nlp.lang!r}. "
                "Keep each language apart. For a Hub model, set `listeners import --lang`."
            )
        if _tokenizer(nlp) != _tokenizer(first):
            raise ListenersError(
                f"{paths[0]} and {path} have different tokenizers, and a pipeline has only "
                "one. Copy one's `tokenizer` file and [nlp.tokenizer] block into the other, and "
                "check that its scores hold."
            )
    seen: dict[str, tuple[str, Any]] = {}
    for path, nlp in zip(paths, pipelines, strict=True) if len(pipelines) > 1 else ():
        for what, value in _extras(nlp).items():
            other, earlier = seen.setdefault(what, (path, value))
            if value != earlier:
                raise ListenersError(
                    f"{other} and {path} have different {what}, and a pipeline has room for only "
                    "one's. Remove those that no component uses, or keep the pipelines apart."
                )


def one_serves_both(name: str, first: Language, second: Language) -> bool:
    """Whether two pipelines have an equal component without a model, such as a sentencizer."""

    def content(nlp: Language) -> tuple:
        config = nlp.config.interpolate()["components"][name]
        return config, name in nlp.disabled, _saved(nlp.get_pipe(name))

    return not nodes_of(first.get_pipe(name)) and content(first) == content(second)


def blank_like(pipelines: Sequence[Language]) -> Language:
    """An empty pipeline with these pipelines' tokenizer, vectors, lookup tables and credits."""
    base = next((nlp for nlp in pipelines if nlp.vocab.vectors.size), pipelines[0])
    settings = base.config.interpolate()["nlp"]
    config = {"nlp": {key: settings[key] for key in ("tokenizer", "batch_size", "vectors")}}
    nlp = spacy.blank(str(base.lang), vocab=base.vocab, config=config)
    nlp.tokenizer = base.tokenizer
    for each in pipelines:
        each.vocab.vectors = nlp.vocab.vectors  # spaCy warns if a source has other vectors.
        for name in set(each.vocab.lookups.tables) - set(nlp.vocab.lookups.tables):
            nlp.vocab.lookups.set_table(name, each.vocab.lookups.get_table(name))
        nlp.config["nlp"].update(_callbacks(each))

    metas = [each.meta for each in pipelines]
    nlp.meta.update(
        {key: metas[0][key] for key in ("name", "version", "description", "email", "url")}
    )
    for key, joint in ("license", " AND "), ("author", ", "):
        nlp.meta[key] = joint.join(dict.fromkeys(meta[key] for meta in metas if meta[key]))
    nlp.meta["sources"] = [each for meta in metas for each in meta.get("sources", ())]
    needed = [each for meta in metas for each in meta.get("requirements", ())]
    needed.append(f"spacy-listeners>={version('spacy-listeners')}")
    nlp.meta["requirements"] = list(dict.fromkeys(needed))
    return nlp


def _tokenizer(nlp: Language) -> tuple:
    return nlp.config.interpolate()["nlp"]["tokenizer"], _saved(nlp.tokenizer)


def _callbacks(nlp: Language) -> dict[str, Any]:
    settings = nlp.config.interpolate()["nlp"]
    return {key: settings[key] for key in CALLBACKS if settings.get(key)}


def _extras(nlp: Language) -> dict[str, Any]:
    """A pipeline's lookup tables, callbacks and vectors, by the names that an error uses."""
    lookups = nlp.vocab.lookups
    found = {f"tables {name!r}": dict(lookups.get_table(name)) for name in lookups.tables}
    found |= {f"callbacks in [nlp.{key}]": block for key, block in _callbacks(nlp).items()}
    if nlp.vocab.vectors.size:
        found["static vectors"] = nlp.vocab.vectors.to_bytes(exclude=["strings"])
    return found


def _saved(part: Any) -> bytes | None:
    """What a tokenizer or a component saves of its own, if it saves anything."""
    return part.to_bytes(exclude=["vocab"]) if hasattr(part, "to_bytes") else None
