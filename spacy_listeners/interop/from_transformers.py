"""The blocks and saved models of spacy-transformers."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import srsly

from ..encoder.pieces.tokenizer_classes import AS_SAVED
from ..engine.origin import Parts, Pretrained
from ..engine.settings import MAX_WINDOW
from ..errors import ListenersError
from .old import Node, OldEncoder, OldListener, kind_of, our_encoder, our_listener

PLUGIN = "spacy-transformers"
FACTORY = "transformer"
ENCODERS = [f"TransformerModel.v{n}" for n in (1, 2, 3)]
LISTENERS = ["TransformerListener.v1", *(f"Tok2VecTransformer.v{n}" for n in (1, 2, 3))]
SLOW_TOKENIZER_FILES = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "bpe.codes"),
    *("sentencepiece.bpe.model", "spiece.model", "spm.model"),
)
"""The files that a pipeline with `use_fast = false` saves in place of a `tokenizer.json`."""


def shared_encoder(component: Mapping[str, Any], initialize: Mapping[str, Any]) -> OldEncoder:
    if "set_extra_annotations" in component:
        setter = component["set_extra_annotations"]
        kind_of(setter, ["null_annotation_setter.v1"], "@annotation_setters")
    kind_of(component["model"], ENCODERS)
    return _encoder(component["model"])


def listener(block: Mapping[str, Any]) -> OldListener:
    kind = kind_of(block, LISTENERS)
    pooling = Node("trfs2arrays")
    encoder = None if kind == "TransformerListener.v1" else _encoder(block)
    layers = [encoder.tree, Node("split-trf-batch")] if encoder else [Node("transformer-listener")]
    if kind == "Tok2VecTransformer.v3":
        layers = [Node(None, layers)]
    tree = Node(None, [*layers, pooling])
    return OldListener(our_listener("LastLayer", block), tree, pooling, encoder)


def _encoder(block: Mapping[str, Any]) -> OldEncoder:
    spans = block["get_spans"]
    if kind_of(spans, ["strided_spans.v1", "doc_spans.v1"], "@span_getters") == "doc_spans.v1":
        spans = {"window": MAX_WINDOW, "stride": MAX_WINDOW}
    model = Node("hf-pytorch")
    ours = our_encoder("per-span", spans["window"], spans["stride"], block["name"])
    return OldEncoder(ours, Node("transformer", [model]), lambda: _read(model))


def _read(model: Node) -> Parts:
    """Unpack the saved model into a Hugging Face folder, and read that like any checkpoint."""
    saved = srsly.msgpack_loads(model.shims.pop())
    if not saved["config"]:
        raise ListenersError("It was saved before it was initialized. Import a trained pipeline.")
    weights = "pytorch_model.bin" if saved["state"][:2] == b"PK" else "model.safetensors"
    # A saved tokenizer.json is the very tokenizer that the heads were trained with, whatever
    # today's transformers would make of the other files.
    as_saved = "tokenizer.json" in saved["tokenizer"]
    names = ["tokenizer.json"] if as_saved else SLOW_TOKENIZER_FILES
    files = {name: saved["tokenizer"].get(name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        # srsly would round a `layer_norm_eps` of 1e-12 to 0.
        Path(folder, "config.json").write_text(json.dumps(saved["config"]))
        for name, data in (files | {weights: saved["state"]}).items():
            if data is not None:
                Path(folder, name).write_bytes(data)
        settings = {"tokenizer_class": AS_SAVED.name} if as_saved else None
        return Pretrained(folder, None, settings).read()
