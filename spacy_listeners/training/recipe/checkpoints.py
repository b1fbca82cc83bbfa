"""Choosing a checkpoint for a corpus, and checking that its vocabulary can spell the corpus."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence

import regex

from ...encoder.checkpoint import Checkpoint
from ...encoder.pieces.loading import read_splitter
from ...encoder.pieces.splitter import Splitter
from ...encoder.pieces.trimming import DEFAULT_SIZE, can_trim
from ...errors import ListenersError, ListenersWarning
from ...words.cuts import UNSPACED, UNSPACED_LETTER
from .language import identify

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_PIECES = 100_000
"""A vocabulary of at least this size is taken to serve many languages."""
MOST_UNKNOWN, MOST_WITHOUT_ACCENTS = 0.05, 0.02
"""The shares of a corpus's words that an encoder may fail to spell."""
WORD = regex.compile(rf"(?V1){UNSPACED_LETTER.pattern}|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+")
"""A run of letters, or one grapheme cluster of a script without spaces."""


def default_checkpoint(lang: str) -> str:
    return ENGLISH if lang == "en" else MULTILINGUAL


def read_vocabulary(
    name: str, texts: Sequence[str], lang: str, show: Callable[[str], None]
) -> Splitter | None:
    """A checkpoint's tokenizer, checked against some texts, or `None` if it cannot be read."""
    checkpoint = Checkpoint(name)
    checkpoint.check()
    try:
        splitter = read_splitter(checkpoint)
    except ListenersError as error:  # The fix may be a setting in the config that is to be written.
        warnings.warn(str(error), ListenersWarning, stacklevel=1)
        return None
    if texts:
        _check_spelling(name, splitter, texts, lang, show)
    return splitter


def trimmed_size(splitter: Splitter, show: Callable[[str], None]) -> int | None:
    """The number of pieces to keep of a vocabulary for many languages, or `None` for any other."""
    if splitter.n_pieces < MULTILINGUAL_PIECES or not can_trim(splitter):
        return None
    show(
        f"The encoder keeps about {DEFAULT_SIZE:,} of its {splitter.n_pieces:,} pieces, to fit the "
        "corpus. For text in other languages too, add --whole-vocabulary"
    )
    return DEFAULT_SIZE


def _check_spelling(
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
