"""Reading a checkpoint's tokenizer, so that it gives the pieces of `transformers.AutoTokenizer`.

The common tokenizer classes are built here, without `transformers`. Any other class, and any
setting that isn't known here, goes through that package or is refused. Where a checkpoint has
lost its settings, `AutoTokenizer` takes a class's defaults. Here they are inferred
from `tokenizer.json` or the vocabulary.
"""

import re
import unicodedata
from collections.abc import Mapping
from inspect import signature
from typing import Any

from tokenizers import Tokenizer, models, normalizers

from ...errors import ListenersError
from ..hub import CheckpointFiles
from .splitter import Splitter, get_splitter
from .tokenizer_classes import AS_SAVED, BERT, BY_MODEL_TYPE, BY_NAME, ROBERTA, Spec, TokenizerClass
from .tokenizer_config import (
    INERT_KEYS,
    SHARED_KEYS,
    TokenizerConfig,
    is_role,
    keep_own_pieces_whole,
)

KNOWN_KEYS = {
    *SHARED_KEYS,
    *INERT_KEYS,
    *(option for each in BY_NAME.values() for option in each.options),
    "model_specific_special_tokens",
    "auto_map",
}
SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spiece.model")
OTHER_VOCABULARIES = ("tokenizer.model", "tiktoken.model", "tekken.json")
"""Files that `transformers` prefers to a class's own vocabulary, if there is no tokenizer.json."""
STRAY_SHARE = 0.01
"""An uncased vocabulary may have up to this share of pieces with capitals, or with accents."""


class _NotKnownHere(Exception):
    """Only `transformers` can read this tokenizer. The message says why."""


def read_splitter(files: CheckpointFiles, overrides: Mapping[str, Any] | None = None) -> Splitter:
    """Read a checkpoint's tokenizer. `overrides` is the user's `tokenizer_settings`."""
    overrides = overrides or {}
    try:
        tokenizer = _read(files, overrides)
        if found := _casing(files, overrides, tokenizer):
            tokenizer = _read(files, found | dict(overrides))
        splitter = get_splitter(tokenizer.to_str())
    except ListenersError as error:
        error.args = (f"{error}{files.offline_note}",)
        raise
    except Exception as error:  # `tokenizers` raises nothing more specific.
        also = ", and check `tokenizer_settings`" if overrides else ""
        raise ListenersError(
            f"The tokenizer files of {files.name!r} cannot be read ({error!r}). "
            f"Download them again{also}."
        ) from error
    if "tokenizer_config.json" in files.unseen and not overrides:
        raise ListenersError(
            "The Hub cannot be reached, and the cache has no tokenizer_config.json for "
            f"{files.name!r}, which may change its pieces. Load it once while online, or name a "
            "folder that holds the checkpoint."
        )
    return splitter


def _read(files: CheckpointFiles, overrides: Mapping[str, Any]) -> Tokenizer:
    try:
        return _read_known(files, overrides)
    except _NotKnownHere as reason:
        return read_with_transformers(files, overrides, str(reason))


def _read_known(files: CheckpointFiles, overrides: Mapping[str, Any]) -> Tokenizer:
    stated = files.read_json("tokenizer_config.json") or {}
    kind = _choose_class(files, stated, overrides)
    check_overrides(overrides, kind.name, set(kind.options))
    saved = files.read_json("tokenizer.json")
    spec = saved or _read_vocabulary_files(files, kind)
    config = TokenizerConfig.read(files, stated, overrides, spec.get("added_tokens", []))
    for key, value in config.stated.items():
        if key not in KNOWN_KEYS and not is_role(key, value) and value not in (None, [], {}):
            raise _NotKnownHere(f"it has the setting {key!r}")
    tokenizer = _build(files, kind, spec, config)
    if saved and kind.options and not kind.options.keys() & config.stated.keys():
        _take_saved_steps(tokenizer, saved)
    if config.stated.get("split_special_tokens"):
        return tokenizer
    return keep_own_pieces_whole(tokenizer, config.roles(kind.roles))


def _choose_class(
    files: CheckpointFiles, stated: Mapping[str, Any], overrides: Mapping[str, Any]
) -> TokenizerClass:
    """The class that the user names, or else the one that `AutoTokenizer` chooses."""
    if name := overrides.get("tokenizer_class"):
        return _class_named(files, name)
    model = files.read_json("config.json") or {}
    model_type = model.get("model_type")
    name = stated.get("tokenizer_class") or model.get("tokenizer_class")
    code = stated.get("auto_map")
    if code.get("AutoTokenizer") if isinstance(code, dict) else code:
        raise ListenersError(
            f"{files.name!r} brings its own tokenizer code (`auto_map`), and a checkpoint's code "
            f"is never run. {AS_SAVED_ADVICE}"
        )
    if model_type == "modernbert":  # For ModernBERT, AutoTokenizer ignores the stated class.
        return AS_SAVED
    kind = _class_named(files, name) if name else BY_MODEL_TYPE.get(model_type or "")
    if model_type and model_type not in BY_MODEL_TYPE:
        raise _NotKnownHere(f"it belongs to the family {model_type!r}")
    if name and "model_name" in model and kind is not BY_MODEL_TYPE.get(model_type or ""):
        raise _NotKnownHere("the `model_name` in its config.json may overrule its class")
    if kind:
        return kind
    # A folder with a tokenizer alone, as `Transformer.v1` takes, has only its files to go by.
    if files.find("tokenizer.json"):
        return AS_SAVED
    return BERT if files.find("vocab.txt") else ROBERTA


def _class_named(files: CheckpointFiles, name: str) -> TokenizerClass:
    name = name.removesuffix("Fast")
    if name in PYTHON_ONLY:
        raise python_only(files, name)
    if name not in BY_NAME:
        raise _NotKnownHere(f"its class is {name}")
    return BY_NAME[name]


def _read_vocabulary_files(files: CheckpointFiles, kind: TokenizerClass) -> Spec:
    """For a checkpoint without a `tokenizer.json`: the part of one that its other files hold."""
    if files.find("bpe.codes"):
        raise python_only(files, "with bpe.codes")
    for filename in OTHER_VOCABULARIES + SENTENCEPIECE_FILES * (kind.model == "Unigram"):
        if files.find(filename):
            raise _NotKnownHere(f"it has {filename} and no tokenizer.json")
    if kind.model == "WordPiece" and (path := files.find("vocab.txt")):
        ids = models.WordPiece.read_file(str(path))
        vocab = {piece if id_ else piece.removeprefix("\ufeff"): id_ for piece, id_ in ids.items()}
        return {"model": {"vocab": vocab}}
    if kind.model == "BPE" and (path := files.find("merges.txt")) and files.find("vocab.json"):
        lines = path.read_text("utf-8-sig").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
        return {"model": {"vocab": files.read_json("vocab.json"), "merges": merges}}
    others = {"WordPiece": "vocab.txt", "BPE": "vocab.json with merges.txt"}
    other = others.get(kind.model, "SentencePiece model" if kind.model else "other file")
    raise ListenersError(
        f"{files.name!r} has no tokenizer.json, and no {other} for its class, {kind.name}. Add the "
        'files, or name the class that reads them, as in `tokenizer_settings = {"tokenizer_class": '
        '"BertTokenizer"}`.'
    )


def _build(
    files: CheckpointFiles, kind: TokenizerClass, spec: Spec, config: TokenizerConfig
) -> Tokenizer:
    def misfit(detail: str) -> ListenersError:
        return ListenersError(
            f"The tokenizer files of {files.name!r} don't fit its class, {kind.name}: {detail}. "
            f"Name the right `tokenizer_class` or special piece in `tokenizer_settings`. "
            f"{AS_SAVED_ADVICE}"
        )

    model = spec["model"]
    guessed = "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    found = model.get("type") or ("BPE" if "merges" in model else guessed)  # Old files omit it.
    if kind.model not in ("", found):
        raise misfit(f"its vocabulary is for {found}, and the class reads {kind.model}")
    options = {key: config.stated.get(key, default) for key, default in kind.options.items()}
    for key, value in options.items():
        if type(value) is not bool and value is not kind.options[key]:
            raise ListenersError(
                f"The tokenizer of {files.name!r} has {key} = {value!r}. Set it to true or false, "
                "without quotes, in `tokenizer_settings`."
            )
    roles = config.roles(kind.roles)
    values = options | roles
    tokenizer = kind.build(spec, values)
    if kind.model == "WordPiece" and roles["unk_token"] not in model["vocab"]:
        raise misfit(f"the vocabulary lacks its unk_token, {roles['unk_token']}")
    n_rows = (files.read_json("config.json") or {}).get("vocab_size", 0)
    config.add_pieces(tokenizer, roles, n_rows)
    if kind.post_processor:
        markers = []
        for role in kind.markers:
            if (id_ := tokenizer.token_to_id(roles.get(role, ""))) is None:
                raise misfit(f"the vocabulary lacks its {role}, {roles.get(role)}")
            markers.append((roles[role], id_))
        tokenizer.post_processor = kind.post_processor(markers[0], markers[1], values)
    return tokenizer


def _take_saved_steps(tokenizer: Tokenizer, saved: Spec) -> None:
    """Where nothing states the class's options, let `tokenizer.json` overrule their defaults."""
    original = AS_SAVED.build(saved, {})
    original.no_padding()
    original.no_truncation()
    found, expected = (
        t.encode(SAMPLE, add_special_tokens=False).ids for t in (tokenizer, original)
    )
    if found != expected:
        tokenizer.normalizer = original.normalizer
        tokenizer.pre_tokenizer = original.pre_tokenizer


def _casing(
    files: CheckpointFiles, overrides: Mapping[str, Any], tokenizer: Tokenizer
) -> dict[str, bool]:
    """Settings that undo a class's default lowercasing, where the files show that it is wrong."""
    stated = {**(files.read_json("tokenizer_config.json") or {}), **overrides}
    if "do_lower_case" in stated or not _lowercases(tokenizer):
        return {}
    if saved := files.read_json("tokenizer.json"):
        return {} if _lowercases(AS_SAVED.build(saved, {})) else {"do_lower_case": False}
    pieces = [p for p in tokenizer.get_vocab(False) if not re.fullmatch(r"\[.+\]|<.+>", p)]
    if sum(piece != piece.lower() for piece in pieces) > STRAY_SHARE * len(pieces):
        return {"do_lower_case": False}
    n_accented = sum(piece != _without_accents(piece) for piece in pieces)
    strips = isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
    if strips and "strip_accents" not in stated and n_accented > STRAY_SHARE * len(pieces):
        return {"strip_accents": False}
    return {}


def _lowercases(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.normalizer) and "A" not in tokenizer.normalizer.normalize_str("A")


def _without_accents(piece: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", piece) if not unicodedata.combining(c))


SAMPLE = "Bill's café opened in 2020, and 中文 is spoken there."
"""A text on which two tokenizers are compared."""
PYTHON_ONLY = {f"{n}Tokenizer" for n in ("Phobert", "Bertweet", "BertJapanese", "Flaubert", "XLM")}
"""Tokenizer classes in pure Python. They are refused early, so that nobody installs an extra."""
AS_SAVED_ADVICE = (
    "If its tokenizer.json alone is right, set "
    '`tokenizer_settings = {"tokenizer_class": "PreTrainedTokenizerFast"}`.'
)


def read_with_transformers(
    files: CheckpointFiles, overrides: Mapping[str, Any], reason: str
) -> Tokenizer:
    """The tokenizer that `AutoTokenizer` loads. `reason` says why it is needed, for the user."""
    try:
        import transformers
    except ImportError as error:
        raise ListenersError(
            f"The tokenizer of {files.name!r} is read through the transformers package, because "
            f"{reason}. Install the `transformers` extra: "
            "pip install 'spacy-listeners[transformers]'"
        ) from error
    settings = dict(overrides)
    name = settings.pop("tokenizer_class", "AutoTokenizer")
    try:
        loaded = getattr(transformers, name).from_pretrained(
            files.location, **files.loading_options(), **settings
        )
    except Exception as error:  # A tokenizer's code may raise anything.
        raise ListenersError(
            f"transformers cannot read the tokenizer of {files.name!r} ({str(error).strip()}). "
            f"Check its files, or download them again. {AS_SAVED_ADVICE}"
        ) from error
    name = type(loaded).__name__
    check_overrides(overrides, name, _options_of(type(loaded)))
    try:
        tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    except Exception as error:  # The class has no Rust backend, or has steps in Python.
        raise python_only(files, name) from error
    # Without files, transformers makes up a vocabulary of special pieces, and says nothing.
    if len(loaded.get_vocab().keys() - loaded.get_added_vocab().keys()) < 2:
        raise ListenersError(
            f"{files.name!r} has no tokenizer.json, and no vocabulary that {name} reads "
            f"({', '.join(loaded.vocab_files_names.values())}). Add the tokenizer's files."
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if tokenizer.encode(SAMPLE).ids != loaded(SAMPLE)["input_ids"]:
        raise python_only(files, name)
    if loaded.split_special_tokens:
        return tokenizer
    return keep_own_pieces_whole(tokenizer, loaded.special_tokens_map)


def _options_of(tokenizer_class: type) -> set[str]:
    """The arguments of a `transformers` class and its bases, except those for its files."""
    names = {name for base in tokenizer_class.__mro__[:-1] for name in signature(base).parameters}
    return {name for name in names if not re.match("_|args|kwargs|vocab|merges", name)}


def python_only(files: CheckpointFiles, name: str) -> ListenersError:
    return ListenersError(
        f"{files.name!r} cannot serve as an encoder: its tokenizer ({name}) is written in Python. "
        "It cannot be saved with a pipeline, or say which characters each piece covers, and no "
        "conversion gives its pieces. Choose another checkpoint, such as "
        "FacebookAI/xlm-roberta-base."
    )


def check_overrides(overrides: Mapping[str, Any], name: str, options: set[str]) -> None:
    """Refuse a key of `tokenizer_settings` that the class would ignore, such as a typo."""
    if ignored := overrides.keys() - options - SHARED_KEYS - INERT_KEYS:
        raise ListenersError(
            f"`tokenizer_settings` has {min(ignored)!r}, which {name} does not read. It reads: "
            f"{', '.join([*sorted(options - SHARED_KEYS), 'tokenizer_class'])}, and special pieces "
            "such as cls_token."
        )
