"""The codec for `token._.words`: a label says how a token expands into its words.

A label is a JSON list. It starts with the index of the *stem*, which is the word that has most of
the token's letters, and with the edit that makes the stem's form from the token's. Then comes a
list for each word: its text, the edit to its lemma, its tags, its relation and its head.

The stem's text is left out, and so is the main word's annotation, which the other heads predict.
So a label holds only what is in a closed class, such as clitics and articles, and serves any stem.
Labels grow with the combinations of those, and not with the vocabulary.
"""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray
from spacy.tokens import Doc, Token
from spacy.training import Example

from ...words.alignment import UNKNOWN, align
from ...words.multiword import (
    FIELDS,
    TREEBANK,
    WordFields,
    has_words,
    main_word,
    multiword_tokens,
    set_words,
)
from .codecs import Codec
from .lemmas import LONGEST_COMPARED, apply_edit, edit_between

ONE_WORD = "[]"
"""The label of a token that is a word by itself."""

FormEdit = tuple[bool, str, str, str, str]
"""Whether accents are dropped, the letters to cut and to add at the front, and those at the end."""


class Multiword(Codec):
    attributes = ()
    assigns = ("token._.words",)
    score_weights = {"words_acc": 1.0}
    fixed_labels = (ONE_WORD,)
    hides_labels = reads_letters = True

    def is_in(self, doc: Doc) -> bool:
        """A treebank's document without any multiword token teaches that it has none."""
        return TREEBANK in doc.user_data or doc.has_annotation("DEP") or has_words(doc)

    def encode(self, example: Example) -> list[str | None]:
        """A token that is only a part of a multiword token, or more than it, teaches nothing."""
        gold, alignment = multiword_tokens(example.reference), align(example)
        labels: list[str | None] = []
        for token, first, last in zip(
            example.predicted, alignment.first, alignment.last, strict=True
        ):
            if first in gold and example.reference[int(first)].lower_ == token.lower_:
                labels.append(label_of_words(token.text, gold[first]))
            else:
                labels.append(ONE_WORD if first == last != UNKNOWN and first not in gold else None)
        return labels

    def annotate(
        self,
        docs: Sequence[Doc],
        scores: Sequence[NDArray],
        labels: list[str],
        overwrite: bool = False,
    ) -> None:
        """Expand the tokens. `scores` are `[tokens, labels]`.

        Words that are given keep their texts, and get the annotation that they lack. In a document
        from CoNLL-U all words are given, so no other token is expanded.
        """
        for doc, logits in zip(docs, scores, strict=True):
            given, is_fixed = multiword_tokens(doc), TREEBANK in doc.user_data
            likely = (logits.argmax(axis=1) != labels.index(ONE_WORD)).nonzero()[0].tolist()
            for i in given if is_fixed else {*likely, *given}:
                token, ranked = doc[i], (labels[k] for k in (-logits[i]).argsort())
                if i in given and (is_fixed or not overwrite):
                    set_words(token, _completed(token, given[i], ranked, overwrite))
                elif not token.is_space:
                    found = (apply_label(label, token.text) for label in ranked)
                    set_words(token, next(words for words in found if words is not None))

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, Any]:
        """Of the tokens that have words in gold or as predicted, the share with the right texts."""
        is_right = []
        for example in (each for each in examples if self.is_in(each.reference)):
            found, gold = multiword_tokens(example.predicted), multiword_tokens(example.reference)
            for i, word in enumerate(align(example).words.tolist()):
                if i in found or word in gold:
                    is_right.append(_texts(found.get(i)) == _texts(gold.get(word)))
        return {"words_acc": sum(is_right) / len(is_right) if is_right else None}


def _texts(words: Sequence[WordFields] | None) -> list[str]:
    return [word["text"].lower() for word in words or ()]


def _completed(
    token: Token, given: list[WordFields], ranked: Iterable[str], overwrite: bool
) -> list[WordFields]:
    """The given words, annotated by the best label that gives their texts, or else as many."""
    if not overwrite and any(word["head"] is not None for word in given):
        return given
    sized = [label for label in ranked if len(_parse(label)[2:]) == len(given)]
    exact = (label for label in sized if _texts(apply_label(label, token.text)) == _texts(given))
    return _with_texts(next(exact, sized[0]), [word["text"] for word in given]) if sized else given


def label_of_words(form: str, words: Sequence[WordFields]) -> str:
    """The label that expands a token with this text into these words."""
    main = main_word(words)
    edits = [_edit_between(form, word["text"]) for word in words]
    stem = max(range(len(words)), key=lambda i: (-len(edits[i][1] + edits[i][3]), i == main))
    rows = []
    for i, word in enumerate(words):
        row: list[Any] = ["" if i == stem else _fold(word["text"])]
        if i != main:
            lemma = word["lemma"] and edit_between(word["text"], word["lemma"])
            # A head that is further off than a neighbour is too rare to learn.
            head = word["head"] if word["head"] in (None, *range(-1, len(words) + 1)) else main
            row += [lemma, word["pos"], word["tag"], word["morph"], word["dep"], head]
        rows.append(row)
    return json.dumps([stem, edits[stem], *rows], ensure_ascii=False)


def apply_label(label: str, form: str) -> list[WordFields] | None:
    """A token's words, or `None` if it lacks the letters that the label cuts."""
    if label == ONE_WORD:
        return []
    stem, (drops_accents, front, new_front, end, new_end), *rows = _parse(label)
    folded = _fold(form, drops_accents)
    if not (folded.startswith(front) and folded.endswith(end, len(front))):
        return None
    kept = form[len(front) : len(form) - len(end)]
    texts = [row[0] for row in rows]
    texts[stem] = new_front + (_without_accents(kept) if drops_accents else kept) + new_end
    if not all(texts):
        return None
    if form.isupper():
        texts = [text.upper() for text in texts]
    elif form[0].isupper():
        texts[0] = texts[0][0].upper() + texts[0][1:]
    return _with_texts(label, texts)


def _with_texts(label: str, texts: list[str]) -> list[WordFields]:
    words = []
    for text, (_, *fields) in zip(texts, _parse(label)[2:], strict=True):
        if fields and fields[0]:
            fields[0] = apply_edit(fields[0], text) or text
        words.append(dict(zip(FIELDS, [text, *fields], strict=False)))
    return words


@lru_cache(maxsize=2**14)
def _edit_between(form: str, word: str) -> FormEdit:
    """The edit that keeps most letters. Spanish "cómpralo" gives "compra" once its accent goes."""
    edits, word = [], _fold(word)
    for drops_accents in (False, True):
        text, i, j, size = _fold(form, drops_accents), 0, 0, 0
        if max(len(text), len(word)) <= LONGEST_COMPARED:
            i, j, size = SequenceMatcher(None, text, word, autojunk=False).find_longest_match()
        edits.append((drops_accents, text[:i], word[:j], text[i + size :], word[j + size :]))
    return min(edits, key=lambda edit: len(edit[1] + edit[3]))


def _fold(text: str, drops_accents: bool = False) -> str:
    """The text in lower case, with as many characters as before."""
    folded = "".join(letter.lower()[0] for letter in text)
    return _without_accents(folded) if drops_accents else folded


def _without_accents(text: str) -> str:
    parts = (unicodedata.normalize("NFD", letter) for letter in text)
    return "".join(
        part[0] if unicodedata.combining(part[-1]) else letter
        for letter, part in zip(text, parts, strict=True)
    )


_parse = lru_cache(maxsize=2**14)(json.loads)
