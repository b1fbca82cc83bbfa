"""The piece encoders of spacy-curated-transformers, as `tokenizers` tokenizers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ..errors import ListenersError
from .old import Node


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
