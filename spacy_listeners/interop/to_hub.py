"""Writing an encoder as a Hugging Face folder, with its head if `transformers` has such a head."""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray
from safetensors.numpy import save_file
from spacy.language import Language
from thinc.api import to_numpy
from tokenizers import Tokenizer

from ..encoder.encoder import only_int8
from ..encoder.families import get_family
from ..encoder.weights.lora import merged
from ..engine.finite import check_weights
from ..engine.snapshot import Snapshot
from ..errors import ListenersError, ListenersWarning
from ..heads.kinds import kind_of
from ..listeners.component import shared_encoders
from ..listeners.layers.find import listeners_of, listening
from ..listeners.layers.transformer import engines_in
from .classifiers import write_classifier
from .from_hub import linear_layers
from .hub_head import HubHead, HubLinear, Task, Unfit
from .sentence_models import write_modules

NO_SUCH_MODEL = "`transformers` has no such model. docs/hub-models.md lists the heads that it has"


def export(nlp: Language, component: str | None, folder: Path) -> list[str]:
    """Fill the folder. Returns a line about each head that was written or left out.

    component: A shared encoder, which is written alone, or a head. By default, the pipeline's
        encoder is written with its head, if exactly one head is of a kind that can be exported.
    """
    blocks = nlp.config.interpolate()["components"]
    snapshots = {
        name: engine.snapshot
        for name, pipe in nlp.components
        if len(found := listeners_of(pipe)) == 1 and _is_exportable_kind(nlp, name, blocks[name])
        if (engine := found[0].engine)
    }
    if component in nlp.component_names and component not in snapshots:
        pipe = nlp.get_pipe(component)
        if listening(pipe) and not engines_in(pipe):
            raise ListenersError(
                f"{component!r} cannot be exported: {NO_SUCH_MODEL}. For the encoder alone, leave "
                "out --component."
            )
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
            if component and listening(nlp.get_pipe(component)):  # The user asked for this head.
                raise ListenersError(f"{component!r} cannot be exported: {reason}") from None
            report = [f"{heads[0]}: left out, because {reason}"]
    elif heads:
        report = [f"{', '.join(heads)}: left out. A folder holds one head: name it in --component"]
    write_checkpoint(snapshot, folder)
    if others := [n for n, pipe in nlp.components if listeners_of(pipe) and n not in snapshots]:
        report.append(f"{', '.join(others)}: left out, because {NO_SUCH_MODEL}")
    if snapshot.encoder.config.has_cues:
        report.append("The encoder's `cues` are left out, so it reads no capitals or whitespace")
    return report


def _is_exportable_kind(nlp: Language, name: str, block: dict[str, Any]) -> bool:
    wanted = (kind := kind_of(nlp, name)) and kind.exports_with
    return bool(wanted) and block["model"].get("@architectures") == wanted


def _write_with_head(
    nlp: Language, name: str, block: dict[str, Any], snapshot: Snapshot, folder: Path
) -> list[str]:
    """Write the encoder with one head. Nothing is written if this raises `Unfit`."""
    component: Any = nlp.get_pipe(name)
    (listener,) = listeners_of(component)
    engine: Any = listener.engine
    tok2vec = block["model"]["tok2vec"]
    tok2vec = tok2vec.get("wrapped_listener") or tok2vec
    if not tok2vec["@architectures"].startswith("spacy-listeners."):
        raise Unfit("it has layers of its own after the listener. Train it without them.")
    if tok2vec.get("linear_map"):
        raise Unfit("its listener has a linear map, for which `transformers` has no place.")
    if snapshot.encoder.config.has_cues:
        raise Unfit("its encoder has `cues`, which `transformers` lacks. Train with cues = false.")
    linears = [
        HubLinear(*(numpy.ascontiguousarray(to_numpy(layer.get_param(param))) for param in "Wb"))
        for layer in linear_layers(component.model)
    ]
    if (temperature := getattr(component, "temperature", 1)) != 1:  # Fold it into the weights.
        linears[-1] = HubLinear(*(part / temperature for part in linears[-1]))
    labels = list(getattr(component, "tags", None) or component.labels)
    config = {"model": block["model"] | {"tok2vec": tok2vec}}
    head = HubHead(block["factory"], config, linears, labels, {"prompt": engine.settings.prompt})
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


def find_encoder(nlp: Language, component: str | None) -> Snapshot:
    """The encoder of `component`. If none is named: the shared encoder, or else the only one."""
    owners = {name: found for name, pipe in nlp.components if (found := engines_in(pipe))}
    shared = list(shared_encoders(nlp))
    names = [component] if component else shared or list(owners)
    if not owners:
        raise ListenersError(
            "The pipeline has no spacy-listeners encoder. If it has another plugin's, run "
            "`listeners import` first."
        )
    if len(names) > 1 or names[0] not in owners:
        raise ListenersError(
            f"Set --component to one of those that hold an encoder: {', '.join(owners)}. A head "
            "that listens holds none until it is replaced."
        )
    if len(owners[names[0]]) > 1:
        raise ListenersError(f"{names[0]!r} holds several encoders, and cannot be exported.")
    return owners[names[0]][0].snapshot


def write_checkpoint(snapshot: Snapshot, folder: Path, task: Task | None = None) -> None:
    config = snapshot.encoder.config
    if snapshot.encoder.is_rounded:
        raise only_int8("export it")
    check_weights(snapshot.encoder.weights)
    tensors: dict[str, NDArray] = {}
    for name, weight in merged(snapshot.encoder.weights).items():
        if "cue_embeddings" in name:
            continue
        packed = config.backend == "packed"
        names = get_family(config.family).hf_names(name) if packed else [name.split(".", 1)[1]]
        parts = numpy.split(numpy.ascontiguousarray(weight.array), len(names))
        tensors.update(zip(names, parts, strict=True))
    if task:
        tensors = {task.prefix + name: tensor for name, tensor in tensors.items()} | task.tensors
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})

    stale = ("auto_map", "tokenizer_class", "torch_dtype", "_name_or_path")
    whole = task.hf if task else {k: v for k, v in config.hf.items() if k != "architectures"}
    hf = {key: value for key, value in whole.items() if key not in stale}
    _write_json(folder / "config.json", hf | {"dtype": "float32"})
    # safetensors makes its file readable by its owner alone.
    shutil.copymode(folder / "config.json", folder / "model.safetensors")

    tokenizer = Tokenizer.from_str(snapshot.windower.splitter.json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save(str(folder / "tokenizer.json"))
    start, end = map(
        tokenizer.id_to_token,
        (snapshot.windower.splitter.start_id, snapshot.windower.splitter.end_id),
    )
    segments = ["token_type_ids"] if hf.get("type_vocab_size", config.n_types) > 1 else []
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # The one that takes the file as it is.
        "model_max_length": config.max_window,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "cls_token": start,
        "sep_token": end,
    }
    for role in ("pad", "unk", "mask"):
        for piece in (f"<{role}>", f"[{role.upper()}]"):
            if tokenizer.token_to_id(piece) is not None:
                settings[f"{role}_token"] = piece
    _write_json(folder / "tokenizer_config.json", settings)


def _write_json(path: Path, data: dict) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", "utf-8")
