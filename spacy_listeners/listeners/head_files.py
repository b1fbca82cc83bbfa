"""A head as one small file: its config, its own layers, and its encoder's changed tensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
from spacy.kb import InMemoryLookupKB
from spacy.language import Language
from spacy.pipeline import EditTreeLemmatizer
from thinc.api import get_current_ops, use_ops

from ..compat.forks import Lock
from ..compat.spacy_private import adding
from ..encoder.weights import storage
from ..encoder.weights.weight import Weight
from ..engine.engine import Engine
from ..engine.saving import Base, relative_to
from ..errors import ListenersError
from ..files import check_format, write_file
from .blocks import get_component, our_blocks
from .host import add_for_good, host
from .layers.find import listeners_of, listening
from .layers.transformer import engines_in, is_transformer, nodes_of
from .saving import as_saved
from .wiring import encoders_before, wire_head

FORMAT = 1
RESERVED_NAMES = ("vocab", "tokenizer", "meta", "config")
"""A saved pipeline has files or folders of these names."""
_ONE_AT_A_TIME = Lock()


def save_head(nlp: Language, name: str, path: str | Path) -> None:
    """Write the component `name` as one file for `load_head`, whole or not at all.

    The file leaves out the *base*: every tensor that the pipeline's shared encoder has too. In a
    pipeline without one, the base is the tensors that the head's encoder keeps frozen.
    """
    head = get_component(nlp, name)
    if Path(path).is_dir():
        raise ListenersError(f"{path} is a folder. Name a file, such as {Path(path, name)}.head.")
    if not listeners_of(head):
        heads = [other for other, pipe in nlp.components if listeners_of(pipe)]
        raise ListenersError(
            f"{name!r} is not a head on a spacy-listeners encoder. The pipeline's heads are: "
            f"{', '.join(heads) or 'none'}."
        )
    with as_saved(nlp, set(nlp.component_names) - {name}):
        base = _base_for_saving(nlp, head)
        own = Base.of(filter(None, map(Engine.contents, engines_in(head))))
        with relative_to(base):
            data = head.to_bytes(exclude=["vocab"])
        config = nlp.config.interpolate()["components"][name]
    described = {
        "format": FORMAT,
        "name": name,
        "lang": nlp.lang,
        "config": config,
        "base": sorted(own.weights.keys() & base.weights.keys()),
        "tokenizers": sorted(own.splitters.keys() & base.splitters.keys()),
        "strings": _strings_of(head),
    }
    tensors = {"component": Weight(numpy.frombuffer(data, numpy.uint8))}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_file(Path(path), storage.to_chunks({"head": json.dumps(described)}, tensors))


def load_head(nlp: Language, path: str | Path, name: str | None = None) -> Any:
    """Add the head in this file to the pipeline, or swap it for the one of its name.

    Other threads may predict meanwhile. If this fails, the pipeline is as it was.

    name: The component's name. By default it is the one that the head was saved under.
    Returns the component.
    """
    described, data = _read(Path(path))
    name = described["name"] if name is None else name
    nodes = (node for _, pipe in nlp.components for node in nodes_of(pipe))
    ops = next((node.ops for node in nodes if is_transformer(node)), get_current_ops())
    # Each thread has its own current device, so choose that of the pipeline's encoder.
    with _ONE_AT_A_TIME(), use_ops(ops.name, device_id=ops.device_id):
        try:
            return _add(nlp, name, described, data)
        except ListenersError as error:
            raise ListenersError(f"The head in {path} was not loaded. {error}") from error


def _base_for_saving(nlp: Language, head: Any) -> Base:
    if shared := encoders_before(nlp, None).values():
        return Base.of(filter(None, map(Engine.contents, shared)))
    frozen = []
    for engine in engines_in(head):
        if contents := engine.contents():
            learning = engine.snapshot.encoder.rates
            kept = {
                name: weight
                for name, weight in contents.weights.items()
                if name not in learning and ".lora_" not in name
            }
            frozen += [contents._replace(weights=kept)] if kept else []
    return Base.of(frozen)


def _read(path: Path) -> tuple[dict[str, Any], bytes]:
    try:
        metadata, tensors = storage.read_file(path, "The head's file")
    except ListenersError as error:
        raise ListenersError(
            f"{error} If it is a part of a saved pipeline, load that and call `save_head`."
        ) from error
    if "head" not in metadata:
        raise ListenersError(f"{path} holds no head. Name a file that `save_head` wrote.")
    described = json.loads(metadata["head"])
    check_format(described["format"], FORMAT, f"The head's file {path}")
    return described, bytes(tensors["component"].data)


def _add(nlp: Language, name: str, described: Mapping[str, Any], data: bytes) -> Any:
    if described["lang"] != nlp.lang:
        raise ListenersError(
            f"It is for the language {described['lang']!r}, and the pipeline for {nlp.lang!r}."
        )
    if not name or set(name) & set("./\\$[]") or name in RESERVED_NAMES:
        raise ListenersError(
            f"spaCy could not save or load a component named {name!r}. Pass a `name` without "
            f". / \\ $ [ or ] that is none of: {', '.join(RESERVED_NAMES)}."
        )
    if name in nlp.component_names and not listeners_of(nlp.get_pipe(name)):
        raise ListenersError(f"The pipeline's {name!r} is not a head. Pass another `name`.")
    config = dict(described["config"])
    factory = config.pop("factory")
    if not nlp.has_factory(factory):
        raise ListenersError(f"Its factory {factory!r} is unknown. Import the code that has it.")
    engines = [e for _, pipe in nlp.components for e in engines_in(pipe) if e.has_weights]
    base, holder = _find_base(engines, described)
    for _, block in our_blocks(config, "Transformer") if holder else ():
        # Only encoders with the same precision and budget can share their lower layers.
        block.update(precision=holder.settings.precision, piece_budget=holder.settings.piece_budget)  # type: ignore[union-attr]

    add_for_good(nlp, described.get("strings", ()))
    with adding(nlp, name, factory, config) as head, relative_to(base):
        for engine in engines_in(head) if engines else ():
            engine.device = engines[0].device  # This thread may have another current GPU.
        head.from_bytes(data, exclude=["vocab"])
        try:
            strings = _strings_of(head)
        except KeyError:
            raise ListenersError(
                "It needs strings that an earlier release left out of the file. Load the pipeline "
                "that it comes from, and call `save_head` again."
            ) from None
        _link(nlp, name, head)
        add_for_good(nlp, strings)
        host(nlp)
        nlp.lasting_strings |= frozenset(strings)  # type: ignore[attr-defined]
    return head


def _strings_of(head: Any) -> list[str]:
    """The strings that a saved head has only as hashes: labels, lemma edits and entities."""
    found = list(getattr(head, "labels", ()))
    if isinstance(head, EditTreeLemmatizer):
        found += [tree.get(key) for tree in head.label_data["trees"] for key in ("orig", "subst")]
    if isinstance(kb := getattr(head, "kb", None), InMemoryLookupKB):
        found += [*kb.get_entity_strings(), *kb.get_alias_strings()]
    return sorted({each for each in found if isinstance(each, str)})


def _find_base(engines: list[Engine], described: Mapping[str, Any]) -> tuple[Base, Engine | None]:
    """The tensors that a head's file leaves out, and the first encoder that they come from."""
    needed, tokenizers = set(described["base"]), set(described["tokenizers"])
    if not needed and not tokenizers:
        return Base(), None
    missing = needed
    for group in [*([engine] for engine in engines), engines]:
        encoders = list(filter(None, map(Engine.contents, group)))
        base = Base.of(encoders)
        for each in encoders:
            base.add_stand_ins(each)
        missing = needed - base.weights.keys()
        if not missing and tokenizers <= base.splitters.keys():
            return base, group[0]
    blocks = our_blocks(described["config"], "Transformer")
    checkpoint = next((block["name"] for _, block in blocks if block.get("name")), None)
    lacking = f"{len(missing)} of its {len(needed)} tensors" if missing else "its tokenizer"
    raise ListenersError(
        f"It needs the base encoder that it was saved beside"
        f"{f', which started from {checkpoint!r}' if checkpoint else ''}. "
        + (f"This pipeline's is another, and lacks {lacking}" if engines else "This has no encoder")
        + ". Load it into the pipeline that it was trained from. A head that was saved from an "
        "int8 pipeline needs that one."
    )


def _link(nlp: Language, name: str, head: Any) -> None:
    """Link a loaded head's listeners, before any thread can call the head."""
    wire_head(nlp, name, head)
    try:
        for listener in listening(head):
            engine = listener.link.resolve()
            if listener.link.mismatch(engine):
                raise ListenersError(
                    f"It listens to a base encoder, and this pipeline's {engine.name!r} is another "
                    "or has been trained on since. Load it into the pipeline that it comes from."
                )
    except ListenersError:
        for listener in listening(head):
            listener.link.attach(None)
        raise
