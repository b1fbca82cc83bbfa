"""The piece encoders of spacy-curated-transformers, as `tokenizers` tokenizers."""

import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ...errors import ListenersError
from .old import Node

# From sentencepiece_model.proto.
UNIGRAM = NORMAL = 1
UNKNOWN, CONTROL = 2, 3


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
    """A piece's id is the one in `moved`, or else its own plus `shift`."""
    proto = _read_protobuf(node.attrs["sentencepiece_processor"])
    trainer, normalizer = (_read_protobuf(b"".join(proto[number])) for number in (2, 3))
    vocab, special = {}, {}
    for i, piece in enumerate(map(_read_protobuf, proto[1])):
        (text,), (kind,) = piece[1], piece[3] or [NORMAL]
        (score,) = struct.unpack("<f", b"".join(piece[2]) or bytes(4))
        vocab[id_ := moved.get(i, i + shift)] = text.decode(), score
        if kind in (UNKNOWN, CONTROL):
            special[kind == UNKNOWN, text.decode()] = id_
    markers = {(False, "<s>"), (False, "</s>"), (True, "<unk>")}
    if trainer[3] not in ([], [UNIGRAM]) or any(trainer[24] + trainer[35]) or markers - {*special}:
        raise ListenersError(
            "Its SentencePiece model cannot be converted. Only a unigram model can, with <s>, "
            "</s> and <unk>, and without `byte_fallback` or `treat_whitespace_as_suffix`."
        )
    pieces = [vocab.get(i, (f"<unused {i}>", 0.0)) for i in range(max(vocab) + 1)]
    tokenizer = Tokenizer(models.Unigram(pieces, special[True, "<unk>"]))
    steps: list[Any] = [normalizers.Precompiled(table) for table in normalizer[2] if table]
    steps.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
    tokenizer.normalizer = normalizers.Sequence(steps)
    scheme = "always" if all(normalizer[3]) else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    tokenizer.add_special_tokens([text for _, text in special])
    return _with_markers(tokenizer, "<s>", "</s>", "<unk>")


def _special_pieces(node: Node) -> list[str]:
    return [node.attr(f"{kind}_piece") for kind in ("bos", "eos", "unk")]


def _with_markers(tokenizer: Tokenizer, start: str, end: str, unknown: str) -> Tokenizer:
    ids: dict[str, Any] = {piece: tokenizer.token_to_id(piece) for piece in (start, end, unknown)}
    if None in ids.values():
        raise ListenersError(f"Its vocabulary lacks one of {list(ids)}. Import a trained pipeline.")
    tokenizer.post_processor = processors.BertProcessing((end, ids[end]), (start, ids[start]))
    tokenizer.add_special_tokens(list(ids))
    return tokenizer


def _read_protobuf(data: bytes) -> dict[int, list[Any]]:
    """Each field's values, by its number: integers for varints, and else bytes."""
    fields: dict[int, list[Any]] = defaultdict(list)
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for i, byte in enumerate(data[position : position + 10]):
            value |= (byte & 127) << 7 * i
            position += 1
            if byte < 128:
                return value
        raise ValueError("a number is cut short")

    while position < len(data):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            fields[number].append(varint())
        else:
            size = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            fields[number].append(data[position : position + size])
            position += size
    return fields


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
"""The saved layer's name, that of the layer which renumbers its ids, and the conversion."""
