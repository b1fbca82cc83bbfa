"""CoNLL-U output. Entities and scores are in the last column, and the rest in comments."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...data.conllu import ESCAPES
from .. import results
from .writer import Annotated, Writer, to_json

SPACES = {space: escape for escape, space in ESCAPES.items()}

Token = dict[str, Any]
"""As `results.tokens` gives it, with its `index` and the `notes` for the last column."""


class ConlluWriter(Writer):
    def encode(self, item: Annotated) -> bytes:
        doc, name = item.doc, re.sub(r"[\s/]", "_", item.place)
        tokens = _noted_tokens(item)
        if not any(token["text"].strip() for token in tokens):
            raise ValueError("CoNLL-U cannot hold a text without words.")
        lines = [f"# newdoc id = {name}"]
        lines += [f"# meta::{_word(k)} = {_line(v)}" for k, v in item.others().items()]
        lines += [f"# cats = {_line(to_json(results.cats(doc)))}"] if doc.cats else []
        spans = (tokens[each.start : each.end] for each in results.sentences(doc))
        sentences = ([token for token in each if token["text"].strip()] for each in spans)
        for number, words in enumerate(filter(None, sentences), 1):
            text = "".join(_line(w["text"]) + " " * ("SpaceAfter" not in w["notes"]) for w in words)
            lines += [f"# sent_id = {name}-{number}", f"# text = {text.rstrip()}"]
            lines += [*_rows(words, tokens), ""]
        return unicodedata.normalize("NFC", "\n".join(lines) + "\n").encode()

    @staticmethod
    def count(file: Path) -> int | None:
        data = b"\n\n" + file.read_bytes()
        return data.count(b"\n# newdoc id = ") if data.endswith(b"\n\n") else None


def _noted_tokens(item: Annotated) -> list[Token]:
    doc, text = item.doc, item.doc.text
    tokens = results.tokens(doc)
    has_entities = doc.has_annotation("ENT_IOB")
    for i, token in enumerate(tokens):
        token.update(index=i, notes={"NER": "O"} if has_entities else {})
        if token.get("dep_score") is not None:
            token["notes"]["DepScore"] = token["dep_score"]
    for span, entity in zip(doc.ents, results.entities(doc), strict=True):
        words = [token for token in tokens[span.start : span.end] if token["text"].strip()]
        for i, word in enumerate(words):
            word["notes"]["NER"] = f"{'I' if i else 'B'}-{_word(entity['label'])}"
            if not i and entity["score"] is not None:
                word["notes"]["NERScore"] = entity["score"]
    words = [token for token in tokens if token["text"].strip()]
    for word, following in zip(words, words[1:], strict=False):
        if not (gap := text[word["end"] : following["start"]]):
            word["notes"]["SpaceAfter"] = "No"
        elif gap != " ":
            word["notes"]["SpacesAfter"] = "".join(SPACES.get(c, f"\\u{ord(c):04X}") for c in gap)
    return tokens


def _rows(words: list[Token], tokens: list[Token]) -> Iterator[str]:
    """A sentence's lines. Whitespace is no word, so its dependents go to the nearest one above."""
    ids = {word["index"]: i for i, word in enumerate(words, 1)}
    root = 0
    for i, word in enumerate(words, 1):
        head, relation = "_", "_"
        if "head" in word:
            above = word["head"]
            while above not in ids and tokens[above]["head"] != above:
                above = tokens[above]["head"]
            if ids.get(above, i) != i:
                head, relation = str(ids[above]), _word(word["dep"])
                relation = "dep" if relation in ("ROOT", "root", "_") else relation
            else:
                head, relation, root = str(root), "dep" if root else "root", root or i
        features = "|".join(sorted(word.get("morph", "").split("|"), key=str.lower))
        pos = "X" if word.get("pos") == "SPACE" else word.get("pos")
        notes = "|".join(f"{key}={value}" for key, value in sorted(word["notes"].items()))
        form, lemma, tag = _line(word["text"]), _line(word.get("lemma", "")), word.get("tag", "")
        cells = str(i), form, lemma, pos, _word(tag), _line(features), head, relation, "_", notes
        yield "\t".join(cell or "_" for cell in cells)


def _line(text: str) -> str:
    """The text with one space for each run of whitespace, so that it stays in its line and cell."""
    return " ".join(text.split())


def _word(text: str) -> str:
    return "_".join(text.replace("|", " ").split()) or "_"
