"""A tokenizer's settings and added pieces, gathered from its files as `AutoTokenizer` does."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenizers import AddedToken, Tokenizer

from ..hub import CheckpointFiles

ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
EXTRA, OLD_EXTRA = "extra_special_tokens", "additional_special_tokens"
SHARED_KEYS = {"tokenizer_class", "added_tokens_decoder", EXTRA, OLD_EXTRA, *ROLES}
"""The keys that every tokenizer class reads."""
INERT_KEYS = set(
    """add_bos_token add_eos_token backend chat_template clean_up_tokenization_spaces
    do_basic_tokenize errors from_slow full_tokenizer_file is_local legacy local_files_only max_len
    max_length merges_file model_input_names model_max_length name_or_path never_split
    pad_to_multiple_of pad_token_type_id padding padding_side processor_class remove_space
    sp_model_kwargs special_tokens_map_file split_special_tokens stride tokenizer_file truncation
    truncation_side truncation_strategy use_fast vocab_file""".split()  # noqa: SIM905
)
"""Keys that change no piece in the classes of tokenizer_classes.py."""
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class TokenizerConfig:
    stated: dict[str, Any]
    """The keys of `tokenizer_config.json`, with what overrides them."""
    added: dict[int, Any]
    """The pieces that were added to the vocabulary, by the ids that the files give them."""

    @classmethod
    def read(
        cls,
        files: CheckpointFiles,
        stated: Mapping[str, Any],
        overrides: Mapping[str, Any],
        saved: list[Any],
    ) -> "TokenizerConfig":
        """Merge the files that older releases of `transformers` wrote into the `stated` settings.

        `overrides` is the user's `tokenizer_settings`, and `saved` is the list `added_tokens` of
        `tokenizer.json`. Where `added_tokens_decoder` is stated, it replaces all those files.
        """
        stated = {**stated, **overrides}
        if OLD_EXTRA in stated and not stated.get(EXTRA):
            stated[EXTRA] = stated.pop(OLD_EXTRA)
        if "added_tokens_decoder" in stated:
            return cls(stated, {int(i): v for i, v in stated["added_tokens_decoder"].items()})
        for key, value in (files.read_json("special_tokens_map.json") or {}).items():
            if key == EXTRA and isinstance(value, list):
                value = [*_listed(stated.get(EXTRA)), *map(spelling, value)]
            if key not in overrides:
                stated[key] = value
        named = [*filter(None, map(stated.get, ROLES)), *_listed(stated.get(EXTRA))]
        special = set(map(spelling, named))
        added = {
            id_: {"content": piece, "special": piece in special, "normalized": piece not in special}
            for piece, id_ in (files.read_json("added_tokens.json") or {}).items()
        }
        return cls(stated, added | {piece["id"]: piece for piece in saved})

    def roles(self, defaults: Mapping[str, Any]) -> dict[str, str]:
        """Each special piece that has a role, such as `cls_token` or a model's own `ent_token`."""
        found = {**defaults, **{k: v for k, v in self.stated.items() if is_role(k, v)}}
        for key in ("model_specific_special_tokens", EXTRA):
            if isinstance(self.stated.get(key), dict):
                found |= self.stated[key]
        return {role: spelling(piece) for role, piece in found.items() if piece is not None}

    def add_pieces(self, tokenizer: Tokenizer, roles: Mapping[str, str], n_rows: int) -> None:
        """Add the added pieces in the order of their ids, and mark the special ones as special.

        `AutoTokenizer` also gives an id to a special piece that no file lists. Here it gets one
        only if it is the model's own, and if that id is among the `n_rows` of the embeddings.
        """
        special = set(roles.values())
        tokenizer.add_tokens([_added_token(self.added[i], special) for i in sorted(self.added)])
        listed = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        extra = _listed(self.stated.get(EXTRA, self.stated.get(OLD_EXTRA)))
        for role, piece in [*roles.items(), *((EXTRA, piece) for piece in extra)]:
            token = _added_token(piece, special)
            is_new = token.special and tokenizer.token_to_id(token.content) is None
            if is_new and (role in ROLES or tokenizer.get_vocab_size() >= n_rows):
                n_rows = 0  # Each later new piece would get another id than from `AutoTokenizer`.
            elif token.content not in listed:
                tokenizer.add_tokens([token])


def keep_own_pieces_whole(tokenizer: Tokenizer, roles: Mapping[str, str]) -> Tokenizer:
    """A tokenizer in which only markers, padding and the like are special.

    A special piece that is typed in a text is split like any text, so that it cannot pass for a
    marker. But a model's own, such as "[E1]" before an entity, are meant to be typed.
    """
    markers = {*tokenizer.encode("").tokens, *(roles[role] for role in ROLES if role in roles)}
    added = tokenizer.get_added_tokens_decoder().values()
    own = {each.content for each in added if each.special and not _is_marker(each.content, markers)}
    if not own:
        return tokenizer
    spec = json.loads(tokenizer.to_str())
    for piece in spec["added_tokens"]:
        piece["special"] &= piece["content"] not in own
    return Tokenizer.from_str(json.dumps(spec))


def _is_marker(piece: str, markers: set[str]) -> bool:
    """Whether a piece is in `markers`, or spelled as markers, padding and masks usually are."""
    return piece in markers or bool(
        re.fullmatch(r"(?i)[<\[](/?s|cls|sep|pad|unk|mask)[>\]]", piece)
    )


def is_role(key: str, value: Any) -> bool:
    return key in ROLES or (key.endswith("_token") and isinstance(value, str | dict))


def spelling(piece: str | Mapping[str, Any]) -> str:
    """A special piece's text. The files hold either that string, or an object with flags."""
    return piece if isinstance(piece, str) else piece["content"]


def _listed(pieces: Any) -> list[Any]:
    return pieces if isinstance(pieces, list) else []


def _added_token(piece: str | Mapping[str, Any], special: set[str]) -> AddedToken:
    if isinstance(piece, str):
        return AddedToken(piece, special=True)
    token = AddedToken(piece["content"], **{flag: piece[flag] for flag in _FLAGS if flag in piece})
    if token.content in special:
        token.special = True
    return token
