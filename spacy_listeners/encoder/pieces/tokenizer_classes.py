"""The tokenizer classes of `transformers` that can be built without that package.

Such a class takes only the vocabulary from a checkpoint's files. Its normalizer, pre-tokenizer and
markers come from its own code and from `tokenizer_config.json`, whatever `tokenizer.json` says.
The tests compare each class here with `AutoTokenizer`.
"""

import json
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

Spec = Mapping[str, Any]
"""The contents of a `tokenizer.json`, or as much of them as the vocabulary files hold."""
Values = Mapping[str, Any]
"""A class's options and special pieces, by their keys in `tokenizer_config.json`."""
Marker = tuple[str, int]


@dataclass(frozen=True, kw_only=True)
class TokenizerClass:
    name: str
    model: str
    """The kind of vocabulary that the class reads, as `tokenizer.json` names it."""
    options: Mapping[str, bool | None]
    """The settings that change the class's pieces, with their defaults."""
    roles: Mapping[str, Any]
    """The class's default special pieces, as in `{"unk_token": "[UNK]"}`."""
    build: Callable[[Spec, Values], Tokenizer]
    """Makes the tokenizer, without added pieces."""
    markers: tuple[str, str] = ("cls_token", "sep_token")
    """The roles of the pieces that start and end a text."""
    post_processor: Callable[[Marker, Marker, Values], Any] | None = None
    """Makes the step that adds the two markers. `None` keeps the step that `build` set."""


def _word_piece(spec: Spec, values: Values) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(spec["model"]["vocab"], unk_token=values["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=values["tokenize_chinese_chars"],
        strip_accents=values["strip_accents"],
        lowercase=values["do_lower_case"],
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _byte_bpe(spec: Spec, values: Values) -> Tokenizer:
    merges: Any = [
        tuple(m.split(" ") if isinstance(m, str) else m) for m in spec["model"]["merges"]
    ]
    tokenizer = Tokenizer(models.BPE(spec["model"]["vocab"], merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=values["add_prefix_space"])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _unigram(spec: Spec, values: Values, unknown_id: int, steps: tuple[Any, ...] = ()) -> Tokenizer:
    """`steps` are normalizers. Of those in `tokenizer.json`, only SentencePiece's table is kept."""
    vocab: Any = list(map(tuple, spec["model"]["vocab"]))
    tokenizer = Tokenizer(models.Unigram(vocab, unknown_id))
    saved = spec.get("normalizer") or {}
    tables = [step.get("precompiled_charsmap") for step in saved.get("normalizers", [saved])]
    if table := next(filter(None, tables), None):
        steps = (*steps, normalizers.Precompiled(b64decode(table)))
    if steps:
        tokenizer.normalizer = normalizers.Sequence(list(steps))
    scheme = "always" if values["add_prefix_space"] else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    )
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def _camembert(spec: Spec, values: Values) -> Tokenizer:
    pieces = [piece for piece, _ in spec["model"]["vocab"]]
    unknown = values["unk_token"]
    return _unigram(spec, values, pieces.index(unknown) if unknown in pieces else 0)


def _albert(spec: Spec, values: Values) -> Tokenizer:
    steps: list[Any] = [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if not values["keep_accents"]:
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if values["do_lower_case"]:
        steps.append(normalizers.Lowercase())
    tokenizer = _unigram(spec, values, 1, tuple(steps))
    # Only ALBERT's class keeps the post-processor of tokenizer.json. Load just that step.
    empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    markers = json.dumps({"model": empty, "post_processor": spec.get("post_processor")})
    tokenizer.post_processor = Tokenizer.from_str(markers).post_processor
    return tokenizer


def _bert_markers(start: Marker, end: Marker, values: Values) -> Any:
    return processors.BertProcessing(end, start)


def _roberta_markers(start: Marker, end: Marker, values: Values) -> Any:
    """RoBERTa's post-processor. Its two flags change only the offsets of pieces."""
    flags = values.get("trim_offsets", True), values.get("add_prefix_space", False)
    return processors.RobertaProcessing(end, start, *flags)


def _xlm_roberta_markers(start: Marker, end: Marker, values: Values) -> Any:
    return processors.RobertaProcessing(end, start, False, False)


_WORD_PIECE_OPTIONS = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
_BERT_ROLES = {
    f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
}
_ROBERTA_ROLES = {
    **dict.fromkeys(["bos_token", "cls_token"], "<s>"),
    **dict.fromkeys(["eos_token", "sep_token"], "</s>"),
    **{f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")},
}

BERT = TokenizerClass(
    name="BertTokenizer",
    model="WordPiece",
    options=_WORD_PIECE_OPTIONS,
    roles=_BERT_ROLES,
    build=_word_piece,
    post_processor=_bert_markers,
)
MPNET = replace(
    BERT,
    name="MPNetTokenizer",
    roles=_ROBERTA_ROLES | {"unk_token": "[UNK]"},
    post_processor=lambda start, end, values: _roberta_markers(start, end, {}),
)
ROBERTA = TokenizerClass(
    name="RobertaTokenizer",
    model="BPE",
    options={"add_prefix_space": False, "trim_offsets": True},
    roles=_ROBERTA_ROLES,
    build=_byte_bpe,
    post_processor=_roberta_markers,
)
XLM_ROBERTA = TokenizerClass(
    name="XLMRobertaTokenizer",
    model="Unigram",
    options={"add_prefix_space": True},
    roles=_ROBERTA_ROLES,
    build=partial(_unigram, unknown_id=3),
    markers=("bos_token", "eos_token"),
    post_processor=_xlm_roberta_markers,
)
CAMEMBERT = replace(XLM_ROBERTA, name="CamembertTokenizer", build=_camembert)
ALBERT = TokenizerClass(
    name="AlbertTokenizer",
    model="Unigram",
    options={"do_lower_case": True, "keep_accents": False, "add_prefix_space": True},
    roles={
        **_BERT_ROLES,
        **{"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "<unk>", "pad_token": "<pad>"},
    },
    build=_albert,
)
AS_SAVED = TokenizerClass(
    name="PreTrainedTokenizerFast",
    model="",
    options={},
    roles={},
    build=lambda spec, values: Tokenizer.from_str(json.dumps(spec)),
)
"""The class that takes `tokenizer.json` as it is."""

BY_NAME = {
    **{c.name: c for c in (BERT, MPNET, ROBERTA, XLM_ROBERTA, CAMEMBERT, ALBERT)},
    **dict.fromkeys(["DistilBertTokenizer", "ElectraTokenizer"], BERT),
    **dict.fromkeys(["PreTrainedTokenizer", "TokenizersBackend"], AS_SAVED),
}
"""The class for each value of `tokenizer_class`, without its suffix "Fast"."""
BY_MODEL_TYPE = {
    **dict.fromkeys(["bert", "distilbert", "electra"], BERT),
    "mpnet": MPNET,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": CAMEMBERT,
    "albert": ALBERT,
    "modernbert": AS_SAVED,
}
"""The class for each `model_type`, where a checkpoint names no `tokenizer_class`."""
