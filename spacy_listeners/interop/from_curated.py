"""The blocks and saved models of spacy-curated-transformers 0.3."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..encoder.config import EncoderConfig
from ..encoder.families import make_config
from ..encoder.pieces.splitter import get_splitter
from ..encoder.runtimes.networks import shapes
from ..engine.origin import Parts
from ..errors import ListenersError, ListenersWarning
from .curated_pieces import PIECE_ENCODERS
from .old import Node, OldEncoder, OldListener, kind_of, our_encoder, our_listener, read_torch_shim

PLUGIN = "spacy-curated-transformers"
FACTORY = "curated_transformer"
FAMILIES = {
    "AlbertTransformer.v1": "albert",
    "BertTransformer.v1": "bert",
    "CamembertTransformer.v1": "camembert",
    "RobertaTransformer.v1": "roberta",
    "XlmrTransformer.v1": "xlm-roberta",
}
LISTENERS = {
    "LastTransformerLayerListener.v1": ("LastLayer", "with_ragged_last_layer"),
    "ScalarWeightingListener.v1": ("ScalarWeighting", "with_ragged_last_layer"),
    "TransformerLayersListener.v1": ("Layers", "with_ragged_layers"),
}
SETTINGS = {
    "hidden_act": "activation",
    "layer_norm_eps": "layer_norm_eps",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
RENAMES = {
    r"^curated_encoder\.|inner\.": "",
    r"groups\.(\d+)\.group_layers\.0": r"layers.\1",
    "word_embeddings": "piece_embeddings",
    "token_type_embeddings": "type_embeddings",
    r"embeddings\.layer_norm": "embeddings.embed_output_layer_norm",
    "output_layernorm": "residual_layer_norm",
}


def shared_encoder(component: Mapping[str, Any], initialize: Mapping[str, Any]) -> OldEncoder:
    encoder = _encoder(component["model"])
    encoder.block["name"] = initialize.get("encoder_loader", {}).get("name")
    encoder.block["frozen"] = component.get("frozen", False)
    return encoder


def listener(block: Mapping[str, Any]) -> OldListener:
    if block.get("wrapped_listener"):
        old = listener(block["wrapped_listener"])
        old.encoder = _encoder(block)
        old.tree = Node("wrapped_transformer_and_listener", [old.encoder.tree, old.tree])
        return old
    kind, pooling_name = LISTENERS[kind_of(block, LISTENERS)]
    pooling = Node(pooling_name)
    old = OldListener(our_listener(kind, block), Node(None, [pooling]), pooling)
    if kind == "ScalarWeighting":
        kind_of(block["weighting"], ["ScalarWeight.v1"])
        mix = Node("pytorch")
        old.tree.layers.insert(0, mix)
        old.read_mix = lambda: {
            name.removeprefix("layer_"): tensor for name, tensor in read_torch_shim(mix).items()
        }
    return old


def _encoder(block: Mapping[str, Any]) -> OldEncoder:
    family = FAMILIES[kind_of(block, FAMILIES)]
    if block.get("torchscript"):
        raise ListenersError(
            "`torchscript = true` cannot be converted, because its weights are saved as code. "
            "Import the pipeline that it was made from."
        )
    name, adapter, convert = PIECE_ENCODERS[kind_of(block["piece_encoder"], PIECE_ENCODERS)]
    spans = block["with_spans"]
    kind_of(spans, ["WithStridedSpans.v1"])
    ours = our_encoder("per-token", spans.get("window", 128), spans.get("stride", 96), None)

    pieces, model = Node(name), Node("pytorch")
    steps = [
        Node(None, [pieces, Node(adapter)]) if adapter else pieces,
        Node("with_strided_spans", [model]),
        Node("remove_bos_eos"),
    ]
    tree = Node("transformer_model", [Node("with_non_ws_tokens", [Node(None, steps)])])

    def read() -> Parts:
        if "_frozen" in tree.attrs:  # A replaced head's config doesn't say.
            ours["frozen"] = tree.attr("_frozen")
        splitter = get_splitter(convert(pieces).to_str())
        positional = family not in ("albert", "bert")
        padding = block.get("padding_idx", int(positional))
        if padding in (splitter.start_id, splitter.end_id) or (positional and padding != 1):
            raise ListenersError(
                f"padding_idx = {padding} doesn't fit its family and piece encoder, and cannot "
                "be converted."
            )
        if padding == splitter.unknown_id:
            warnings.warn(
                f"The unknown piece has the id of padding, {padding}, so the old plugin hid it "
                "from attention. Now it is seen, so a text with one can get other predictions.",
                ListenersWarning,
                stacklevel=1,
            )
        return *_network(family, block, read_torch_shim(model)), splitter

    return OldEncoder(ours, tree, read)


def _network(
    family: str, block: Mapping[str, Any], theirs: Mapping[str, Tensor]
) -> tuple[EncoderConfig, dict[str, Tensor]]:
    tensors = {}
    for name, tensor in theirs.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.float()
    n_pieces, embedding_width = tensors["embeddings.piece_embeddings.weight"].shape
    width, intermediate_width = tensors["layers.0.ffn.output.weight"].shape
    if family == "albert" and width == embedding_width:
        tensors["embeddings.projection.weight"] = torch.eye(width)
        tensors["embeddings.projection.bias"] = torch.zeros(width)
    settings = {"layer_norm_eps": 1e-12 if family in ("albert", "bert") else 1e-5}
    n_layers = block.get("num_hidden_layers", 12)
    config = make_config(
        family,
        width=width,
        embedding_width=embedding_width,
        intermediate_width=intermediate_width,
        n_layers=n_layers,
        n_groups=block.get("num_hidden_groups", 1) if family == "albert" else n_layers,
        n_heads=block.get("num_attention_heads", 12),
        n_pieces=n_pieces,
        n_positions=len(tensors["embeddings.position_embeddings.weight"]),
        n_types=len(tensors["embeddings.type_embeddings.weight"]),
        **settings | {ours: block[key] for key, ours in SETTINGS.items() if key in block},
    )
    if shapes(config) != {name: tuple(tensor.shape) for name, tensor in tensors.items()}:
        raise ListenersError("Its weights don't fit its config. Restore it from a good copy.")
    return config, tensors
