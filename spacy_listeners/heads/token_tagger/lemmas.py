"""Lemmas as edits of a word's form, so that a few hundred labels serve a whole language.

An edit is a JSON list: the casing, the letters to cut and to add at the front, and those to cut and
to add at the end. `["lower", "", "", "ies", "y"]` makes "Cities" into "city".
"""

import json
from difflib import SequenceMatcher
from functools import lru_cache

LONGEST_COMPARED = 100
"""The search for common letters is quadratic, so a longer word is replaced whole."""


@lru_cache(maxsize=2**16)
def edit_between(form: str, lemma: str) -> str:
    casing = "lower" if lemma == lemma.lower() else "keep"
    if casing == "keep" and lemma == lemma.lower().capitalize():
        casing = "title"
    if casing != "keep":
        form, lemma = form.lower(), lemma.lower()
    i, j, size = 0, 0, len(form) * (form == lemma)
    if not size and max(len(form), len(lemma)) <= LONGEST_COMPARED:
        i, j, size = SequenceMatcher(None, form, lemma, autojunk=False).find_longest_match()
    parts = casing, form[:i], lemma[:j], form[i + size :], lemma[j + size :]
    return json.dumps(parts, ensure_ascii=False)


@lru_cache(maxsize=2**16)
def apply_edit(edit: str, form: str) -> str:
    """The lemma, or "" if the form lacks the letters that the edit cuts."""
    casing, front, new_front, end, new_end = _parse(edit)
    if casing != "keep":
        form = form.lower()
    if not (form.startswith(front) and form.endswith(end, len(front))):
        return ""
    lemma = new_front + form[len(front) : len(form) - len(end)] + new_end
    return lemma.capitalize() if casing == "title" else lemma


_parse = lru_cache(maxsize=2**16)(json.loads)
