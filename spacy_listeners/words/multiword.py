"""`token._.words`: the words of a token that they don't spell, as "de" and "le" in French "du".

The value is `None` for any other token. Each word is a dict with `text`, `lemma`, `pos`, `tag`,
`morph` and `dep`, which are strings, and `head`:

- An index in the list is the word of the same token that this word hangs on.
- A number outside the list counts on over the other tokens, apart from whitespace: -1 is the token
  before, and `len(words)` the token after.
- `None` is the token's own head. The first word with `None` is the *main word*, which the token
  stands for in the tree. Its annotation is the token's.

The words lie in `doc.user_data` under the token's offset, so they travel with the `Doc`. The
token's text lies beside them, so that they don't pass to a token that is merged at that offset.
"""

from collections.abc import Sequence
from typing import Any

from spacy.tokens import Doc, Token

EXTENSION = "._."
"""What spaCy starts the key of an extension's value with."""
WORDS, SURFACE = "words", "words_surface"
TREEBANK = ("spacy-listeners", "conllu", 1)
"""A key of `user_data`, which ends in its format's version. A document that has it was read from
CoNLL-U, so its words are given. `io/sentences.py` describes the value."""
FIELDS = ("text", "lemma", "pos", "tag", "morph", "dep", "head")

WordFields = dict[str, Any]


def get_words(token: Token) -> list[WordFields] | None:
    """A copy of the token's words, in which the main word has the token's present annotation."""
    data: dict = token.doc.user_data
    stored = data.get((EXTENSION, WORDS, token.idx, None))
    if not stored or data.get((EXTENSION, SURFACE, token.idx, None)) != token.text:
        return None
    words = list(map(dict, stored))
    own = {
        "lemma": token.lemma_,
        "pos": token.pos_,
        "tag": token.tag_,
        "morph": str(token.morph),
        "dep": token.dep_,
    }
    words[main_word(words)].update((key, value) for key, value in own.items() if value)
    return words


def set_words(token: Token, words: Sequence[WordFields] | None) -> None:
    """Store the token's words. Only `text` is required of each."""
    data: dict = token.doc.user_data
    if words:
        blank = dict.fromkeys(FIELDS, "") | {"head": None}
        data[EXTENSION, WORDS, token.idx, None] = tuple(blank | word for word in words)
        data[EXTENSION, SURFACE, token.idx, None] = token.text
    else:
        data.pop((EXTENSION, WORDS, token.idx, None), None)
        data.pop((EXTENSION, SURFACE, token.idx, None), None)


def main_word(words: Sequence[WordFields]) -> int:
    """The index of the word that the token stands for."""
    return next((i for i, word in enumerate(words) if word["head"] is None), 0)


def multiword_tokens(doc: Doc) -> dict[int, list[WordFields]]:
    """The words of each token that has some, by the token's index."""
    data: dict = doc.user_data
    offsets = {key[2] for key in data if isinstance(key, tuple) and key[:2] == (EXTENSION, WORDS)}
    starts = doc.to_array("IDX").tolist() if offsets else []
    found = {i: get_words(doc[i]) for i, start in enumerate(starts) if start in offsets}
    return {i: words for i, words in found.items() if words}


def has_words(doc: Doc) -> bool:
    return bool(multiword_tokens(doc))


if not Token.has_extension(WORDS):
    Token.set_extension(WORDS, getter=get_words, setter=set_words)
