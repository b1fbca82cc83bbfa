"""Choosing a checkpoint for a corpus, and checking that its vocabulary can spell the corpus."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import regex

from ...encoder.checkpoint import Checkpoint
from ...encoder.pieces.loading import read_splitter
from ...encoder.pieces.splitter import Splitter
from ...errors import ListenersError
from ...words.cuts import UNSPACED
from .language import identify

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_PIECES = 100_000
"""A vocabulary of at least this size is taken to serve many languages."""
MOST_UNKNOWN, MOST_WITHOUT_ACCENTS = 0.05, 0.02
"""The shares of a corpus's words that an encoder may fail to spell."""
WORD = regex.compile(rf"(?V1)(?=[\p{{L}}&&[{UNSPACED}]])\X|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+")
"""A run of letters, or one grapheme cluster of a script without spaces."""


def default_checkpoint(lang: str) -> str:
    return ENGLISH if lang == "en" else MULTILINGUAL


def splitter_of(name: str) -> Splitter:
    """A checkpoint's tokenizer. A fault in its config.json is reported before one in that."""
    checkpoint = Checkpoint(name)
    checkpoint.check()
    return read_splitter(checkpoint)


def check_spelling(
    name: str, splitter: Splitter, texts: Sequence[str], lang: str, show: Callable[[str], None]
) -> None:
    """Refuse a checkpoint that would lose letters of the texts.

    `show` gets a line of advice if the checkpoint spells them, but was made for another language.
    """

    def ids(word: str) -> list[int]:
        return list(splitter.encode_span(word)[0])

    words = Counter(WORD.findall(" ".join(texts)))
    advice = f"Leave out --checkpoint to use {default_checkpoint(lang)}"
    if name == default_checkpoint(lang):
        advice = "Set --checkpoint to a model for this script, or check --lang"

    def refuse_over(limit: float, lost: list[str], what: str) -> None:
        if (share := sum(map(words.__getitem__, lost)) / max(words.total(), 1)) > limit:
            raise ListenersError(
                f"{name} cannot spell this corpus: it {what} {share:.0%} of the words, such as "
                f"{max(lost, key=words.__getitem__)!r}. {advice}."
            )

    unknown = [word for word in words if splitter.unknown_id in ids(word)]
    refuse_over(MOST_UNKNOWN, unknown, "lacks the pieces for")
    if splitter.n_pieces >= MULTILINGUAL_PIECES:
        return
    # An uncased encoder for the corpus's own language has learned to do without its accents.
    pieces = map(splitter.spell, range(min(splitter.n_pieces, 5000)))
    made_for = identify(" ".join(regex.findall(r"(?<!#)\b[▁Ġ]?(\p{L}{3,})", " ".join(pieces))))
    if made_for == identify(" ".join(texts)):
        return
    bare = {word: regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", word)) for word in words}
    stripped = [word for word in words if bare[word] != word and ids(bare[word]) == ids(word)]
    refuse_over(MOST_WITHOUT_ACCENTS, stripped, "drops the accents of")
    show(f"{name} seems made for another language ({made_for}), which costs accuracy. {advice}")
