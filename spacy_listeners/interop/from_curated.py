"""The blocks, saved models and piece encoders of spacy-curated-transformers 0.3."""

import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from torch import Tensor

from ..encoder.config import EncoderConfig
from ..encoder.families import make_config
from ..encoder.pieces.splitter import get_splitter
from ..encoder.runtimes.networks import shapes
from ..engine.origin import Parts
from ..errors import ListenersError, ListenersWarning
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
        if "_frozen" in tree.attrs:  # A replaced head's config has no `frozen`.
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


def byte_bpe(node: Node) -> Tokenizer:
    saved = node.attr("byte_bpe_processor")
    tokenizer = Tokenizer(models.BPE(saved["vocab"], [tuple(pair) for pair in saved["merges"]]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _with_markers(tokenizer, *_special_pieces(node))


def wordpiece(pre_tokenizer: Callable[[], Any], node: Node) -> Tokenizer:
    pieces = node.attrs["wordpiece_processor"].decode().split("\n")
    ids = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=node.attr("unk_piece")))
    steps: list[Any] = []
    if node.attr("lowercase"):  # As Python does it, with a final sigma.
        final_sigma = Regex(r"(?<=\p{L})\x{3A3}(?!\p{L})")
        steps += [normalizers.Replace(final_sigma, "\u03c2"), normalizers.Lowercase()]
    if node.attr("strip_accents"):
        steps += [normalizers.NFD(), normalizers.Replace(Regex(r"\p{Mn}"), "")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return _with_markers(tokenizer, *_special_pieces(node))


def characters(node: Node) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(node.attr("vocab"), unk_token=node.attr("unk_piece")))
    if form := node.attr("normalize"):
        tokenizer.normalizer = getattr(normalizers, form)()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    return _with_markers(tokenizer, *_special_pieces(node))


def sentencepiece(moved: Mapping[int, int], shift: int, node: Node) -> Tokenizer:
    """Convert a SentencePiece model, and renumber its pieces as the old plugin's adapter did.

    A piece's new id is the one that `moved` gives for its old id, or else the old id plus `shift`.
    """
    proto = ModelProto.FromString(node.attrs["sentencepiece_processor"])
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    vocab, special = {}, {}
    for i, piece in enumerate(proto.pieces):
        vocab[id_ := moved.get(i, i + shift)] = piece.piece, piece.score
        if piece.type in (piece.UNKNOWN, piece.CONTROL):
            special[piece.type == piece.UNKNOWN, piece.piece] = id_
    unusual = trainer.byte_fallback or trainer.treat_whitespace_as_suffix
    markers = {(False, "<s>"), (False, "</s>"), (True, "<unk>")}
    if trainer.model_type != trainer.UNIGRAM or unusual or markers - {*special}:
        raise ListenersError(
            "Its SentencePiece model cannot be converted. Only a unigram model can, with <s>, "
            "</s> and <unk>, and without `byte_fallback` or `treat_whitespace_as_suffix`."
        )
    pieces = [vocab.get(i, (f"<unused {i}>", 0.0)) for i in range(max(vocab) + 1)]
    tokenizer = Tokenizer(models.Unigram(pieces, special[True, "<unk>"]))
    table = normalizer.precompiled_charsmap
    steps: list[Any] = [normalizers.Precompiled(table)] if table else []
    steps.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
    tokenizer.normalizer = normalizers.Sequence(steps)
    scheme = "always" if normalizer.add_dummy_prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    tokenizer.add_special_tokens([text for _, text in special])
    return _with_markers(tokenizer, "<s>", "</s>", "<unk>")


def _special_pieces(node: Node) -> list[str]:
    return [node.attr(f"{kind}_piece") for kind in ("bos", "eos", "unk")]


def _with_markers(tokenizer: Tokenizer, start: str, end: str, unknown: str) -> Tokenizer:
    """Make the tokenizer put `start` and `end` around a text, and mark all three as special."""
    ids: dict[str, Any] = {piece: tokenizer.token_to_id(piece) for piece in (start, end, unknown)}
    if None in ids.values():
        raise ListenersError(f"Its vocabulary lacks one of {list(ids)}. Import a trained pipeline.")
    tokenizer.post_processor = processors.BertProcessing((end, ids[end]), (start, ids[start]))
    tokenizer.add_special_tokens(list(ids))
    return tokenizer


PIECE_ENCODERS: dict[str, tuple[str, str | None, Callable[[Node], Tokenizer]]] = {
    "ByteBpeEncoder.v1": ("byte_bpe_encoder", None, byte_bpe),
    "BertWordpieceEncoder.v1": (
        "wordpiece_encoder",
        None,
        partial(wordpiece, pre_tokenizers.BertPreTokenizer),
    ),
    "WordpieceEncoder.v1": (
        "wordpiece_encoder",
        None,
        partial(wordpiece, pre_tokenizers.WhitespaceSplit),
    ),
    "CharEncoder.v1": ("char_encoder", None, characters),
    "SentencepieceEncoder.v1": ("sentencepiece_encoder", None, partial(sentencepiece, {}, 0)),
    "XlmrSentencepieceEncoder.v1": (
        "sentencepiece_encoder",
        "xlmr_adapter",
        partial(sentencepiece, {0: 3, 1: 0, 2: 2}, 1),
    ),
    "CamembertSentencepieceEncoder.v1": (
        "sentencepiece_encoder",
        "camembert_adapter",
        partial(sentencepiece, {0: 3}, 4),
    ),
}
"""For each piece encoder of the old plugin: the name of its saved layer, the name of the layer that
renumbers its ids (if it has one), and the function that converts it."""
