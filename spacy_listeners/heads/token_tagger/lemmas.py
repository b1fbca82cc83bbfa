"""Lemmas as edits of a word's form, so that a few hundred labels serve a whole language.

An edit is a JSON list: the casing, how many letters to cut at the front and which to add there, and
the same for the end. `["lower", 0, "", 3, "y"]` makes "Cities" into "city". An irregular lemma is a
list of only that lemma. Format 1 spells the letters to cut: `["lower", "", "", "ies", "y"]`.
"""

import json
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby

import numpy
from numpy.typing import NDArray
from spacy import attrs
from spacy.training import Example

from ...words.alignment import align
from ..words import Words
from .codecs import Codec, best_labels

LONGEST_COMPARED = 100
"""The search for common letters is quadratic, so a longer word is replaced whole."""
CASINGS: dict[str, Callable[[str], str]] = {
    "lower": lambda form: form.replace("İ", "i").lower(),  # Python makes "İ" into two characters.
    "name": lambda form: form.capitalize() if form.islower() or form.isupper() else form,
    "keep": lambda form: form,
}
"""What an edit does to the form before it cuts. "name" leaves "McDonald" as it is."""


class Lemma(Codec):
    """A label is an edit of the form. The best edit that applies wins, or else the form stays.

    resumes: Whether to learn from the same tokens as release 0.1.3, for a job that it began.
    """

    attributes = (attrs.LEMMA,)
    assigns = ("token.lemma",)
    score_weights = {"lemma_acc": 1.0}
    scorer = "spacy.lemmatizer_scorer.v1"
    hides_labels = True

    def __init__(self, edit: Callable[[str, str], str], resumes: bool = False) -> None:
        self.edit, self.resumes = edit, resumes
        self.reads_letters = edit is edit_between  # Heads of format 1 have no rows for letters.

    def encode(self, example: Example) -> list[str | None]:
        """The parts of a gold word share its lemma out, since merging them joins their lemmas."""
        labels: list[str | None] = [None] * len(example)
        alignment, texts = align(example), [token.text for token in example.predicted]
        rows = alignment.rows
        rows = rows[(alignment.first == alignment.last)[rows]] if self.resumes else rows
        for word, group in groupby(rows.tolist(), alignment.words.tolist().__getitem__):
            *parts, last = group
            gold = example.reference[word]
            lemma = "" if gold.lemma_ == "_" != gold.text else gold.lemma_  # "_" means missing.
            n_before = sum(len(texts[row]) for row in parts)
            has_space = parts and len(f"{gold.text}{lemma}".split()) > 1
            if len(lemma) > n_before and (self.resumes or not has_space):
                for row in parts:
                    labels[row] = self.edit(texts[row], lemma[: len(texts[row])])
                    lemma = lemma[len(texts[row]) :]
                labels[last] = self.edit(texts[last], lemma)
        return labels

    def decode(self, words: Words, scores: Sequence[NDArray], labels: list[str]) -> NDArray:
        strings = words.docs[0].vocab.strings
        values = numpy.concatenate([doc.to_array(attrs.ORTH) for doc in words.docs])
        forms, best = values[words.rows], best_labels(scores)[words.rows]
        # Each pair of a form and an edit is worked out once.
        keys = forms + best.astype("uint64") * numpy.uint64(0x9E3779B97F4A7C15)
        _, firsts, places = numpy.unique(keys, return_index=True, return_inverse=True)
        pairs = zip(best[firsts].tolist(), forms[firsts].tolist(), strict=True)
        found = [strings.add(apply_edit(labels[i], strings[form])) for i, form in pairs]
        values[words.rows] = numpy.array(found, "uint64")[places]
        for row in (values == 0).nonzero()[0].tolist():
            i = words.owners[row]
            form = words.docs[i][row - words.bounds[i]].text
            ranked = (-scores[i][row - words.bounds[i]]).argsort().tolist()
            lemmas = (apply_edit(labels[k], form) for k in ranked)
            values[row] = strings.add(next(filter(None, lemmas), form))
        return values[:, None]


@lru_cache(maxsize=2**16)
def edit_between(form: str, lemma: str) -> str:
    """The edit that makes the lemma from the form, with the casing that keeps the most letters."""
    matches = {casing: _common(recase(form), lemma) for casing, recase in CASINGS.items()}
    casing = max(matches, key=lambda each: matches[each][2])
    i, j, size = matches[casing]
    edit = [casing, i, lemma[:j], len(CASINGS[casing](form)) - i - size, lemma[j + size :]]
    is_irregular = not size or (i + j > 0 and 2 * size <= len(lemma))  # As in "are" and "be".
    return json.dumps([lemma] if is_irregular else edit, ensure_ascii=False)


@lru_cache(maxsize=2**16)
def spelled_edit_between(form: str, lemma: str) -> str:
    """An edit of format 1, for a head that has such labels and learns further."""
    casing = "lower" if lemma == lemma.lower() else "keep"
    if casing == "keep" and lemma == lemma.lower().capitalize():
        casing = "title"
    if casing != "keep":
        form, lemma = form.lower(), lemma.lower()
    i, j, size = _common(form, lemma)
    parts = casing, form[:i], lemma[:j], form[i + size :], lemma[j + size :]
    return json.dumps(parts, ensure_ascii=False)


def is_spelled(edit: str) -> bool:
    """Whether an edit is of format 1."""
    return len(_parse(edit)) > 1 and isinstance(_parse(edit)[1], str)


def _common(form: str, lemma: str) -> tuple[int, int, int]:
    """Where the longest run of common letters starts in the form and in the lemma, and its size."""
    if form == lemma or max(len(form), len(lemma)) > LONGEST_COMPARED:
        return 0, 0, len(form) * (form == lemma)
    return SequenceMatcher(None, form, lemma, autojunk=False).find_longest_match()


@lru_cache(maxsize=2**16)
def apply_edit(edit: str, form: str) -> str:
    """The lemma, or "" if the form lacks the letters that the edit cuts."""
    if len(_parse(edit)) == 1:
        return _parse(edit)[0]
    casing, front, new_front, end, new_end = _parse(edit)
    if not is_spelled(edit):
        form = CASINGS[casing](form)
        return (
            new_front + form[front : len(form) - end] + new_end if front + end < len(form) else ""
        )
    if casing != "keep":
        form = form.lower()
    if not (form.startswith(front) and form.endswith(end, len(front))):
        return ""
    lemma = new_front + form[len(front) : len(form) - len(end)] + new_end
    return lemma.capitalize() if casing == "title" else lemma


_parse = lru_cache(maxsize=2**16)(json.loads)
