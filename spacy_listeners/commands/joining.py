"""What it takes to put the components of several pipelines into one."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import spacy
from spacy.language import Language

from ..errors import ListenersError
from ..listeners.layers.transformer import nodes_of

CALLBACKS = ("before_creation", "after_creation", "after_pipeline_creation")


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
                f"{paths[0]} and {path} have different spaCy tokenizers, and a pipeline has only "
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
    """An empty pipeline to source them into: with their tokenizer, vectors, tables and credits."""
    base = next((nlp for nlp in pipelines if nlp.vocab.vectors.size), pipelines[0])
    settings = base.config.interpolate()["nlp"]
    config = {"nlp": {key: settings[key] for key in ("tokenizer", "batch_size", "vectors")}}
    nlp = spacy.blank(str(base.lang), vocab=base.vocab, config=config)
    nlp.tokenizer = base.tokenizer
    for each in pipelines:
        each.vocab.vectors = nlp.vocab.vectors  # Or spaCy warns that they differ.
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
    """What a pipeline may or may not have, under the words that an error uses for it."""
    lookups = nlp.vocab.lookups
    found = {f"tables {name!r}": dict(lookups.get_table(name)) for name in lookups.tables}
    found |= {f"callbacks in [nlp.{key}]": block for key, block in _callbacks(nlp).items()}
    if nlp.vocab.vectors.size:
        found["static vectors"] = nlp.vocab.vectors.to_bytes(exclude=["strings"])
    return found


def _saved(part: Any) -> bytes | None:
    """What a tokenizer or a component saves of its own, if it saves anything."""
    return part.to_bytes(exclude=["vocab"]) if hasattr(part, "to_bytes") else None
