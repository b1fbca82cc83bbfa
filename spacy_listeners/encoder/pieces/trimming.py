"""Cutting a large vocabulary down to the pieces that one language needs.

Most of a multilingual encoder's weights are the embeddings of other languages' pieces. Every single
character stays, so a word whose piece was dropped is spelled with shorter ones.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...errors import ListenersWarning
from ..config import EncoderConfig
from ..families import get_family
from .splitter import Splitter, get_splitter
from .windows import Tokens

DEFAULT_SIZE = 32_000
TABLE = "embeddings.piece_embeddings.weight"


def can_trim(splitter: Splitter) -> bool:
    """Unigram and WordPiece can lose any long piece. BPE builds each piece from two others."""
    model = json.loads(splitter.json)["model"]
    return model["type"] in ("Unigram", "WordPiece") and not model.get("byte_fallback")


def trim_vocabulary(
    config: EncoderConfig,
    tensors: Mapping[str, Any],
    splitter: Splitter,
    texts: Iterable[Tokens],
    size: int = DEFAULT_SIZE,
) -> tuple[EncoderConfig, dict[str, Any], Splitter]:
    """The encoder with `size` pieces, chosen for `texts`. Required pieces may exceed that size.

    An encoder that cannot be trimmed is returned whole, with a warning.
    """
    whole = config, dict(tensors), splitter
    if splitter.n_pieces <= size:
        return whole
    is_possible = config.backend == "packed" and can_trim(splitter)
    if not (uses := _count_pieces(splitter, texts) if is_possible else None):
        warnings.warn(
            f"The encoder keeps all {splitter.n_pieces:,} pieces. Trimming needs a built-in "
            "family, a Unigram or WordPiece tokenizer, and the training texts, which only a "
            "`shared_encoder` component gets. Remove `trim_to` to silence this warning.",
            ListenersWarning,
            stacklevel=2,
        )
        return whole
    spec = json.loads(splitter.json)
    model = spec["model"]
    if model["type"] == "Unigram":
        prefix, pieces = "", {id_: piece for id_, (piece, _) in enumerate(model["vocab"])}
    else:
        prefix = model["continuing_subword_prefix"]
        pieces = {id_: piece for piece, id_ in model["vocab"].items()}

    # The config and the tokenizer name these pieces by id. Keeping all below them keeps the ids.
    named = [config.hf.get(f"{role}_token_id") or 0 for role in ("pad", "bos", "eos")]
    last_named = max(*named, splitter.start_id, splitter.end_id, splitter.unknown_id or 0)
    required = {*range(last_named + 1), *(each["id"] for each in spec["added_tokens"])}
    required |= _needed_to_spell(pieces, prefix)
    others = [id_ for id_ in _by_usefulness(pieces, prefix, uses) if id_ not in required]
    kept = sorted([*required, *others[: max(0, size - len(required))]])

    hf = config.hf | {get_family(config.family).keys["n_pieces"]: len(kept)}
    config = replace(config, n_pieces=len(kept), hf_json=json.dumps(hf))
    return config, {**tensors, TABLE: tensors[TABLE][kept]}, _renumbered(spec, pieces, kept)


def _count_pieces(splitter: Splitter, texts: Iterable[Tokens]) -> Counter[int]:
    """How often the texts use each piece, before and after pieces are cut at the tokens' ends."""
    uses: Counter[int] = Counter()
    for text, _, ends in texts:
        uses.update(splitter.split_raw(text, ends)[0].tolist())
        uses.update(splitter(text, ends).ids.tolist())
    return uses


def _needed_to_spell(pieces: Mapping[int, str], prefix: str) -> set[int]:
    """The single characters, and the longer pieces that single characters cannot replace.

    prefix: What marks a piece inside a word: "##" for WordPiece, and nothing for Unigram.
    """
    spellings = set(pieces.values())
    needed = set()
    for id_, piece in pieces.items():
        letters = piece.removeprefix(prefix) or piece
        first = piece.removesuffix(letters[1:])
        if len(letters) <= 1 or not spellings >= {first, *(prefix + c for c in letters[1:])}:
            needed.add(id_)
    return needed


def _by_usefulness(pieces: Mapping[int, str], prefix: str, uses: Counter[int]) -> list[int]:
    """All ids: first the used pieces by their counts, then those that look like the used ones.

    A piece looks like them if they hold its runs of three characters, or at least of two or one.
    Vocabularies list the likeliest pieces first, so the id breaks ties.
    """
    letters = {id_: piece.removeprefix(prefix) for id_, piece in pieces.items()}
    used = [letters.get(id_, "") for id_ in uses]
    seen = {n: {gram for each in used for gram in _ngrams(each, n)} for n in (1, 2, 3)}

    def rank(id_: int) -> tuple[int, int, int]:
        n_unseen = sum(not _ngrams(letters[id_], n) <= seen[n] for n in seen)
        return -uses[id_], n_unseen, id_

    return sorted(pieces, key=rank)


def _ngrams(text: str, n: int) -> set[str]:
    return {text[i : i + n] for i in range(len(text) - n + 1)}


def _renumbered(spec: dict[str, Any], pieces: Mapping[int, str], kept: list[int]) -> Splitter:
    """The tokenizer of `spec` with only the `kept` ids, which are numbered anew in their order."""
    model, new_ids = spec["model"], {old: new for new, old in enumerate(kept)}
    if model["type"] == "Unigram":
        vocab: Any = [model["vocab"][old] for old in kept if old in pieces]
    else:
        vocab = {pieces[old]: new_ids[old] for old in kept if old in pieces}
    added = [each | {"id": new_ids[each["id"]]} for each in spec["added_tokens"]]
    spec = spec | {"model": model | {"vocab": vocab}, "added_tokens": added, "padding": None}
    return get_splitter(json.dumps(spec, ensure_ascii=False, separators=(",", ":")))
