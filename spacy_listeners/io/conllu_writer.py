"""CoNLL-U output. Entities and scores are in the last column, and the rest in comments."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

from spacy.tokens import Doc

from ..errors import ListenersError
from . import results
from .conllu import ESCAPES
from .writer import Annotated, Writer, to_json

SPACES = {space: escape for escape, space in ESCAPES.items()}
NO_SPACE = "SpaceAfter=No"

Table = dict[str, list[Any]]
"""As `results.token_columns` gives it."""


class ConlluWriter(Writer):
    def encode(self, item: Annotated) -> bytes:
        doc, name = item.doc, re.sub(r"[\s/]", "_", item.place)
        table = results.token_columns(doc)
        forms = list(map(_line, table["text"]))  # Whitespace is no word, and has an empty form.
        if not any(forms):
            raise ListenersError("CoNLL-U cannot hold a text without words.")
        gaps = _gap_notes(doc, table, forms)
        scores = table.get("dep_score", repeat(None))
        arcs = ("" if score is None else f"DepScore={score}" for score in scores)
        notes = zip(arcs, _entity_notes(doc, forms), gaps, strict=False)
        misc = ["|".join(filter(None, each)) or "_" for each in notes]
        middles = _middle_cells(table, forms)

        lines = [f"# newdoc id = {name}"]
        lines += [f"# meta::{_word(k)} = {_line(v)}" for k, v in item.others().items()]
        lines += [f"# cats = {_line(to_json(results.cats(doc)))}"] if doc.cats else []
        ranges = (range(each.start, each.end) for each in results.sentences(doc))
        sentences = ([i for i in each if forms[i]] for each in ranges)
        for number, words in enumerate(filter(None, sentences), 1):
            text = "".join([forms[i] if gaps[i] == NO_SPACE else forms[i] + " " for i in words])
            lines += [f"# sent_id = {name}-{number}", f"# text = {text.rstrip()}"]
            rows = enumerate(zip(words, _arcs(words, table), strict=False), 1)
            lines += [f"{n}\t{middles[i]}\t{arc}\t_\t{misc[i]}" for n, (i, arc) in rows] + [""]
        return unicodedata.normalize("NFC", "\n".join(lines) + "\n").encode()

    @staticmethod
    def count(file: Path) -> int | None:
        data = b"\n\n" + file.read_bytes()
        return data.count(b"\n# newdoc id = ") if data.endswith(b"\n\n") else None


def _middle_cells(table: Table, forms: list[str]) -> list[str]:
    """Each token's columns from FORM to FEATS."""
    lemmas, *others = (table.get(key, repeat("")) for key in ("lemma", "pos", "tag", "morph"))
    rows = zip(forms, map(_line, lemmas), map(_class_cells, *others), strict=False)
    return [f"{form}\t{lemma or '_'}\t{classes}" for form, lemma, classes in rows]


@lru_cache(maxsize=2**12)
def _class_cells(pos: str, tag: str, morph: str) -> str:
    features = _line("|".join(sorted(morph.split("|"), key=str.lower)))
    return "\t".join(["X" if pos == "SPACE" else pos or "_", _word(tag), features or "_"])


def _entity_notes(doc: Doc, forms: list[str]) -> list[str]:
    notes = ["NER=O" * doc.has_annotation("ENT_IOB")] * len(doc)
    for span, entity in zip(doc.ents, results.entities(doc), strict=True):
        label, score = _word(entity["label"]), entity["score"]
        first = f"NER=B-{label}" + f"|NERScore={score}" * (score is not None)
        for n, i in enumerate(i for i in range(span.start, span.end) if forms[i]):
            notes[i] = f"NER=I-{label}" if n else first
    return notes


def _gap_notes(doc: Doc, table: Table, forms: list[str]) -> list[str]:
    """For each word, what stands between it and the next, unless that is one space."""
    notes, text, starts, ends = [""] * len(doc), doc.text, table["start"], table["end"]
    for i, following in pairwise(i for i, form in enumerate(forms) if form):
        if (gap := text[ends[i] : starts[following]]) != " ":
            escaped = "".join([SPACES.get(c, f"\\u{ord(c):04X}") for c in gap])
            notes[i] = f"SpacesAfter={escaped}" if gap else NO_SPACE
    return notes


def _arcs(words: list[int], table: Table) -> Iterator[str]:
    """A sentence's HEAD and DEPREL. The dependents of whitespace go to the nearest word above."""
    if "head" not in table:
        yield from ["_\t_"] * len(words)
        return
    ids, heads, root = {i: n for n, i in enumerate(words, 1)}, table["head"], 0
    for i, n in ids.items():
        above = heads[i]
        while above not in ids and heads[above] != above:
            above = heads[above]
        if ids.get(above, n) != n:
            relation = _word(table["dep"][i])
            yield f"{ids[above]}\t{'dep' if relation in ('ROOT', 'root', '_') else relation}"
        else:
            yield f"{root}\t{'dep' if root else 'root'}"
            root = root or n


def _line(text: str) -> str:
    """The text with one space for each run of whitespace, so that it stays in its line and cell."""
    return " ".join(text.split())


@lru_cache(maxsize=2**12)
def _word(text: str) -> str:
    return "_".join(text.replace("|", " ").split()) or "_"
