"""Writing an encoder as a Hugging Face folder."""

import json
from pathlib import Path

import numpy
from numpy.typing import NDArray
from safetensors.numpy import save_file
from spacy.language import Language
from tokenizers import Tokenizer

from ..encoder.encoder import only_int8
from ..encoder.families import get_family
from ..encoder.weights.lora import merged
from ..engine.finite import check_weights
from ..engine.snapshot import Snapshot
from ..errors import ListenersError
from ..listeners.component import shared_encoders
from ..listeners.layers.transformer import engines_in
from .hub_head import Task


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
