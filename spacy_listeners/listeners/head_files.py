"""A head as one small file: its config, its own layers, and what its encoder changed."""

import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language

from ..compat.language import adding
from ..engine.engine import Engine
from ..engine.saving import Base, relative_to
from ..errors import ListenersError
from ..files import check_format, write_file
from ..weights import storage
from ..weights.weight import Weight
from .blocks import get_component, our_blocks
from .component import shared_encoders
from .host import check_parameters
from .layers.find import listeners_of, listening
from .layers.transformer import engines_in
from .wiring import wire_head

FORMAT = 1
RESERVED_NAMES = ("vocab", "tokenizer", "meta", "config")
"""A saved pipeline has files or folders of these names."""
_ONE_AT_A_TIME = threading.Lock()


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
    check_parameters(nlp, set(nlp.component_names) - {name})
    base = _base_for_saving(nlp, head)
    own = Base.of(filter(None, map(Engine.contents, engines_in(head))))
    with relative_to(base):
        data = head.to_bytes(exclude=["vocab"])
    described = {
        "format": FORMAT,
        "name": name,
        "lang": nlp.lang,
        "config": nlp.config.interpolate()["components"][name],
        "base": sorted(own.weights.keys() & base.weights.keys()),
        "tokenizers": sorted(own.splitters.keys() & base.splitters.keys()),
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
    with _ONE_AT_A_TIME:
        try:
            return _add(nlp, name, described, data)
        except ListenersError as error:
            raise ListenersError(f"The head in {path} was not loaded. {error}") from error


def _base_for_saving(nlp: Language, head: Any) -> Base:
    if shared := [encoder.source.engine for encoder in shared_encoders(nlp).values()]:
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
    base, holder = _find_base(nlp, described)
    for _, block in our_blocks(config, "Transformer") if holder else ():
        # Only encoders that agree in these can share their lower layers.
        block.update(precision=holder.settings.precision, piece_budget=holder.settings.piece_budget)  # type: ignore[union-attr]

    with adding(nlp, name, factory, config) as head, relative_to(base):
        head.from_bytes(data, exclude=["vocab"])
        _link(nlp, name, head)
        for label in getattr(head, "labels", ()):
            if isinstance(label, str):  # A lemmatizer's labels are numbers.
                nlp.vocab.strings.add(label, allow_transient=False)  # type: ignore[call-arg]
    return head


def _find_base(nlp: Language, described: Mapping[str, Any]) -> tuple[Base, Engine | None]:
    """The first of the pipeline's encoders that holds the whole base, or else all of them."""
    needed, tokenizers = set(described["base"]), set(described["tokenizers"])
    if not needed and not tokenizers:
        return Base(), None
    engines = [e for _, pipe in nlp.components for e in engines_in(pipe) if e.has_weights]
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
    """Wire a head that still listens, before any thread can call it."""
    wire_head(nlp, name, head)
    try:
        for listener in listening(head):
            source = listener.link.resolve()
            if listener.link.mismatch(source.engine):
                raise ListenersError(
                    f"It listens to a base encoder, and this pipeline's {source.name!r} is another "
                    "or has been trained on since. Load it into the pipeline that it comes from."
                )
    except ListenersError:
        for listener in listening(head):
            listener.link.attach(None)
        raise
