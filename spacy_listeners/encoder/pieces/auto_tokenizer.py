"""Reading a tokenizer through `transformers`, for the classes and settings that only it knows."""

import re
from collections.abc import Mapping
from inspect import signature
from typing import Any

from tokenizers import Tokenizer

from ...errors import ListenersError
from .tokenizer_config import INERT_KEYS, SHARED_KEYS, Files, keep_own_pieces_whole

SAMPLE = "Bill's café opened in 2020, and 中文 is spoken there."
"""A text on which two tokenizers are compared."""
PYTHON_ONLY = {f"{n}Tokenizer" for n in ("Phobert", "Bertweet", "BertJapanese", "Flaubert", "XLM")}
"""Classes that are refused at once, so that nobody installs `transformers` for them in vain."""
AS_SAVED_ADVICE = (
    "If its tokenizer.json alone is right, set "
    '`tokenizer_settings = {"tokenizer_class": "PreTrainedTokenizerFast"}`.'
)


def read_with_transformers(files: Files, overrides: Mapping[str, Any], reason: str) -> Tokenizer:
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
    except Exception as error:  # It has no such backend, or one with steps in Python.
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


def python_only(files: Files, name: str) -> ListenersError:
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
