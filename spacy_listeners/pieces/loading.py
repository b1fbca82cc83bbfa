"""Reading a checkpoint's tokenizer."""

from pathlib import Path
from typing import Any, Protocol

from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer
from tokenizers.processors import RobertaProcessing

from ..errors import ListenersError


class Files(Protocol):
    name: str

    def find(self, filename: str) -> Path | None: ...

    def read_json(self, filename: str) -> dict[str, Any] | None: ...


def read_tokenizer(files: Files) -> str:
    """The tokenizer, in the form of a `tokenizer.json`."""
    try:
        tokenizer = _build(files)
    except ListenersError:
        raise
    except Exception as error:  # `tokenizers` raises nothing more specific.
        raise ListenersError(
            f"The tokenizer files of {files.name!r} cannot be read ({error}). Download them again."
        ) from error
    return tokenizer.to_str()


def _build(files: Files) -> Any:
    if path := files.find("tokenizer.json"):
        return Tokenizer.from_str(path.read_text("utf-8-sig"))
    settings = files.read_json("tokenizer_config.json") or {}
    if path := files.find("vocab.txt"):
        pieces = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        return BertWordPieceTokenizer(
            {piece: i for i, piece in enumerate(pieces)},
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
    if (ids := files.read_json("vocab.json")) and (merges := files.find("merges.txt")):
        prefix = settings.get("add_prefix_space", False)
        lines = merges.read_text("utf-8-sig").splitlines()
        pairs: Any = [tuple(line.split()) for line in lines if line and line[:8] != "#version"]
        tokenizer = ByteLevelBPETokenizer(ids, pairs, add_prefix_space=prefix)
        end, start = ((piece, ids[piece]) for piece in ("</s>", "<s>"))
        tokenizer.post_processor = RobertaProcessing(end, start)
        return tokenizer
    raise ListenersError(
        f"{files.name!r} has no tokenizer.json, no vocab.txt, and no vocab.json with merges.txt. "
        "To write a tokenizer.json, run `transformers.AutoTokenizer.from_pretrained(folder)"
        ".save_pretrained(folder)`."
    )
