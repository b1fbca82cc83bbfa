"""One sentence of a CoNLL-U treebank, as words that spell its text."""

import re
from dataclasses import replace

from spacy.parts_of_speech import IDS

from ..errors import ListenersError
from .sentences import Word

ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
ESCAPES = {r"\s": " ", r"\t": "\t", r"\n": "\n", r"\r": "\r"}
"""How `SpacesAfter` writes whitespace."""
ENTITY_KEYS = ("NER", "NE", "name")
"""The keys under which treebanks keep an entity tag, in their last column."""


def parse_words(rows: list[tuple[int, str]], file: str) -> list[Word]:
    """The words of a sentence's numbered lines. Empty nodes, such as 8.1, are not in the text."""
    words: list[Word] = []
    ranges = []
    for number, line in rows:
        try:
            if not ROW.fullmatch(line):
                raise ValueError("It needs an id and nine more columns, with tabs between them")
            index, *cells = (cell.strip() for cell in line.split("\t"))
            if "-" in index:
                first, last = map(int, index.split("-"))
                ranges.append((first - 1, last, _parse_word(*cells)))
            elif "." not in index:
                if int(index) != len(words) + 1:
                    raise ValueError(f"Its id should be {len(words) + 1}, or follow a blank line")
                words.append(_parse_word(*cells))
        except ValueError as error:
            raise ListenersError(f"{file}, line {number}: {error}. Mend the line.") from error
    where = f"{file}, line {rows[0][0]}"
    if not words or any(not 0 <= start < end <= len(words) for start, end, _ in ranges):
        raise ListenersError(f"{where}: The sentence lacks some of its words. Mend it.")
    depths = _depths(words, where)
    for start, end, surface in reversed(ranges):
        _join(words, start, end, surface, depths)
    return words


def _parse_word(form: str, lemma: str, *cells: str) -> Word:
    pos, tag, morph, head, dep, _, misc = ("" if cell == "_" else cell for cell in cells)
    if not form:
        raise ValueError("It has no word")
    if pos not in IDS:
        raise ValueError(f"{pos!r} is not one of the universal parts of speech")
    if head and not head.isdecimal():
        raise ValueError(f"The head {head!r} is not a number")
    if morph and not re.fullmatch(r"[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*", morph):
        raise ValueError(f"The features {morph!r} are not of the form A=B|C=D")
    notes = dict(each.partition("=")[::2] for each in misc.split("|"))
    gap = re.sub(r"\\u\w{4}|\\.", _unescape, notes.get("SpacesAfter", ""))
    if not gap.isspace():
        gap = "" if notes.get("SpaceAfter") == "No" else " "
    entity = next((notes[key] for key in ENTITY_KEYS if key in notes), "")
    lemma = "" if lemma == "_" != form else lemma
    word = Word(form, gap, entity, tag, pos, morph, lemma)
    if head:  # The root has head -1 here, until `_depths` makes it its own.
        word.head, word.dep = int(head) - 1, "ROOT" if head == "0" else dep or "dep"
    return word


def _unescape(match: re.Match) -> str:
    return ESCAPES.get(match[0]) or (chr(int(match[0][2:], 16)) if len(match[0]) == 6 else "?")


def _depths(words: list[Word], where: str) -> list[int]:
    """Check that the heads make a tree, and give each word's distance from its root."""
    if all(word.head is None for word in words):
        return [0] * len(words)
    children: dict[int | None, list[int]] = {}
    for i, word in enumerate(words):
        children.setdefault(word.head, []).append(i)
    depths = dict.fromkeys(reached := children.get(-1, []), 0)
    for i in reached:
        words[i].head = i if depths[i] == 0 else words[i].head
        depths |= dict.fromkeys(children.get(i, []), depths[i] + 1)
        reached += children.get(i, [])
    if len(depths) < len(words):
        raise ListenersError(f"{where}: The sentence's heads don't make a tree. Mend them.")
    return [depths[i] for i in range(len(words))]


def _join(words: list[Word], start: int, end: int, surface: Word, depths: list[int]) -> None:
    """Fit the words of a multiword token to its surface.

    English "don't" stays two words. French "du" is not spelt by "de le", so it becomes one, with
    the annotation of the word that is nearest the root and the features of all.
    """
    parts = words[start:end]
    if "".join(part.text for part in parts) == surface.text:
        for part in parts:
            part.gap = surface.gap if part is parts[-1] else ""
        return
    top = words[min(range(start, end), key=depths.__getitem__)]
    features = dict(
        pair.split("=") for part in [*parts, top] for pair in filter(None, part.morph.split("|"))
    )
    morph = "|".join(map("=".join, features.items()))
    entity = parts[0].entity or surface.entity
    words[start:end] = [
        replace(top, text=surface.text, gap=surface.gap, morph=morph, entity=entity)
    ]
    for word in words:
        if word.head is not None and word.head > start:
            word.head = max(start, word.head - (len(parts) - 1))
