"""CoNLL-U: reading a sentence's lines, and writing annotated documents.

The format and its extension CoNLL-U Plus are those of universaldependencies.org, in format.html and
ext-format.html. We write entities and scores in the last column, and a row's fields as comments.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import repeat
from pathlib import Path
from unicodedata import is_normalized, normalize

from spacy.parts_of_speech import IDS

from ..errors import ListenersError
from ..words.multiword import TREEBANK
from . import results
from .sentences import Sentence, Surface, Word, given_sentences, sentences_of, word_depths
from .writer import Annotated, Writer, to_json

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
DECLARATION = re.compile(r"# ?global\.columns ?= ?(.*)")
"""The comment with which a file of CoNLL-U Plus names its columns."""
ID = re.compile(r"\d{1,9}([-.]\d{1,9})?")
FEATURES = re.compile(r"[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*")
ESCAPES = {r"\s": " ", r"\t": "\t", r"\n": "\n", r"\r": "\r"}
"""How `SpacesAfter` writes whitespace."""
SPACES = {space: escape for escape, space in ESCAPES.items()}
ENTITY_KEYS = ("NER", "NE", "name")
"""The keys of MISC under which treebanks keep an entity tag."""
OWN_KEYS = {*ENTITY_KEYS, "SpaceAfter", "SpacesAfter", "NERScore", "DepScore", "NewText"}
"""The keys of MISC that the writer sets anew. It copies the others from a given sentence."""
NEW_DOCUMENT, NEW_TEXT = "# newdoc id = ", "NewText=Yes"
"""Each text that the pipeline was given starts with one of these, so that a job can count them.
The second is in MISC, for a text from CoNLL-U, whose comments must stay as they were."""

Rows = list[tuple[int, str]]
"""A sentence's lines, with their numbers."""
_nfc = partial(normalize, "NFC")


class ConlluColumns:
    """Reads the sentences of a file whose columns have these `names`.

    label_column: The name or the number of a column with entity tags. By default that is one that
        CoNLL-U Plus calls NE or NER, with or without a prefix such as "CONLL:".
    """

    def __init__(self, file: Path, names: Sequence[str], label_column: str | None) -> None:
        self.file, self.names = file, names
        if "FORM" not in names:
            raise ListenersError(
                f"{file}: `# global.columns` names no FORM. Add the words' column."
            )
        others = {name: str(n) for n, name in enumerate(names, 1) if name not in COLUMNS}
        stated = [name for name, number in others.items() if label_column in (name, number)]
        named = [name for name in others if name.split(":")[-1] in ENTITY_KEYS]
        self.entity = next(iter(stated + named), None)

    def __str__(self) -> str:
        unread = [name for name in self.names if name not in (*COLUMNS, self.entity)]
        parts = [" ".join(name for name in self.names if name in COLUMNS)]
        parts += [f"entities: {self.entity}"] if self.entity else []
        return ", ".join(parts + [f"not read: {' '.join(unread)}"] * bool(unread))

    def entity_tags(self, rows: Rows) -> list[str]:
        """The sentence's entity tags. Most treebanks have none, and are not parsed for this."""
        text = "".join(line for _, line in rows)
        if self.entity or any(f"{key}=" in text for key in ENTITY_KEYS):
            return [word.entity for word in self.parse(rows).words]
        return []

    def parse(self, rows: Rows) -> Sentence:
        """The sentence on these lines. Empty nodes, such as 8.1, are not among its words."""
        sentence = Sentence(rows[0][0])
        ranges: list[tuple[Surface, str]] = []  # Each multiword token, with its entity tag.
        for number, line in rows:
            try:
                self._add_line(sentence, ranges, number, line)
            except ValueError as error:
                message = f"{self.file}, line {number}: {error}. Mend the line."
                raise ListenersError(message) from error
        where, words = f"{self.file}, line {sentence.line}", sentence.words
        if not words or sentence.tokens[-1].end > len(words):
            raise ListenersError(f"{where}: The sentence lacks some of its words. Mend it.")
        if len(word_depths(words)) < len(words):
            raise ListenersError(f"{where}: The sentence's heads don't make a tree. Mend them.")
        for token, tag in ranges:
            _share_entity(tag, words[token.start : token.end])
        return sentence

    def _add_line(self, sentence: Sentence, ranges: list, number: int, line: str) -> None:
        values, count = list(map(str.strip, line.split("\t"))), len(sentence.words)
        cells = dict(zip(self.names, values, strict=False))
        index = cells.get("ID", str(count + 1))
        if len(values) != len(self.names) or not ID.fullmatch(index):
            raise ValueError(
                f"It needs an id and {len(self.names) - 1} more columns, with tabs between them"
            )
        if "." in index:
            return
        first, _, last = index.partition("-")
        is_in_range = bool(sentence.tokens) and sentence.tokens[-1].end > count
        if int(first) != count + 1:
            raise ValueError(f"Its id should be {count + 1}, or follow a blank line")
        if last and (is_in_range or int(last) <= int(first)):
            raise ValueError("A range needs two words or more, which no other range has")
        word, gap = _parse_word(cells, count)
        word.line = number
        if self.entity:  # In CoNLL-U Plus, "*" says that a word has no such annotation.
            word.entity = "O" if cells[self.entity] == "*" else cells[self.entity]
        if last:
            sentence.tokens.append(Surface(word.text, count, int(last), gap, word.notes))
            ranges.append((sentence.tokens[-1], word.entity))
            return
        sentence.words.append(word)
        if not is_in_range:
            sentence.tokens.append(Surface(word.text, count, count + 1, gap))


def _parse_word(cells: dict[str, str], index: int) -> tuple[Word, str]:
    """The word with this index in its sentence, and the whitespace after it."""
    form, lemma, pos, tag, morph, head, dep, _, misc = [
        "" if cell == "_" else cell for cell in map(cells.get, COLUMNS[1:], repeat(""))
    ]
    if cells["FORM"] == "_":  # An underscore is missing annotation, unless it is the word itself.
        form, lemma = "_", cells.get("LEMMA", "")
    if not form:
        raise ValueError("It has no word")
    if pos not in IDS:
        raise ValueError(f"{pos!r:.60} is not one of the universal parts of speech")
    if head and not head.isdecimal():
        raise ValueError(f"The head {head!r:.60} is not a number")
    if morph and not FEATURES.fullmatch(morph):
        raise ValueError(f"The features {morph!r:.60} are not of the form A=B|C=D")
    word = Word(form, lemma, pos, tag, morph)
    if head and dep:  # Without a parser, Stanza still writes heads, but no relations.
        word.head, word.dep = (int(head) - 1, dep) if int(head) else (index, "ROOT")
        if int(head) == index + 1:
            raise ValueError("The word is its own head, so the heads don't make a tree")
    if not misc:
        return word, " "
    notes = dict(each.partition("=")[::2] for each in misc.split("|"))
    word.entity = next((notes[key] for key in ENTITY_KEYS if key in notes), "")
    word.notes = "|".join(each for each in misc.split("|") if each.split("=")[0] not in OWN_KEYS)
    gap = re.sub(r"\\u[0-9a-fA-F]{4}|\\.", _unescape, notes.get("SpacesAfter", ""))
    return word, gap if gap.isspace() else "" if notes.get("SpaceAfter") == "No" else " "


def _unescape(match: re.Match) -> str:
    return ESCAPES.get(match[0]) or (chr(int(match[0][2:], 16)) if len(match[0]) == 6 else "?")


def _share_entity(tag: str, words: list[Word]) -> None:
    """Give the entity tag on a range's line to its words, unless they have their own."""
    if not any(word.entity.strip("_") for word in words):
        tag = re.sub("^[LE]-", "I-", re.sub("^[US]-", "B-", tag))
        for word in words:
            word.entity, tag = tag, re.sub("^B-", "I-", tag)


class ConlluWriter(Writer):
    def encode(self, item: Annotated) -> bytes:
        doc, name = item.doc, re.sub(r"[\s/]", "_", item.place)
        if not (sentences := sentences_of(doc)):
            raise ListenersError("CoNLL-U cannot hold a text without words.")
        first = sentences[0]
        data: dict = doc.user_data
        if not (given_sentences(doc) and _restore_given(sentences, data[TREEBANK])):
            first.comments.append(NEW_DOCUMENT + name)
            first.comments += [f"# meta::{_word(k)} = {_line(v)}" for k, v in item.others().items()]
        if not any(each.startswith(NEW_DOCUMENT) for each in first.comments):
            first.words[0].notes = _misc(first.words[0].notes, NEW_TEXT)
        if doc.cats:
            first.comments.append(f"# cats = {_line(to_json(results.cats(doc)))}")
        lines = [
            line
            for number, sentence in enumerate(sentences, 1)
            for line in _sentence_lines(sentence, f"{name}-{number}")
        ]
        return _nfc("\n".join(lines) + "\n").encode()

    @staticmethod
    def count(file: Path) -> int | None:
        data = b"\n\n" + file.read_bytes()
        starts = re.findall(rf"\n{NEW_DOCUMENT}|\n1\t.*[\t|]{NEW_TEXT}(?!.*\t)".encode(), data)
        return len(starts) if data.endswith(b"\n\n") else None


def _restore_given(sentences: list[Sentence], given: list) -> bool:
    """Put back the comments, ranges and notes of the input, if the words are still the input's."""
    if [len(each.words) for each in sentences] != [len(notes) for *_, notes in given]:
        return False
    for sentence, (_, comments, tokens, notes) in zip(sentences, given, strict=True):
        sentence.comments = [
            f"# global.columns = {' '.join(COLUMNS)}" if DECLARATION.match(each) else each
            for each in comments
            if not each.startswith("# cats = ")
        ]
        sentence.tokens = [Surface(*fields) for fields in tokens]
        for word, own in zip(sentence.words, notes, strict=True):
            word.notes = "|".join(filter(None, [own, word.notes]))
    return True


def _sentence_lines(sentence: Sentence, default_id: str) -> Iterator[str]:
    """The sentence's comments, its rows and the blank line after them."""
    tokens, words = _join_combining(sentence.tokens), sentence.words
    yield from sentence.comments
    for key, value in {"sent_id": default_id, "text": _line(sentence.text)}.items():
        if not any(re.match(rf"#\s*{key}\s*=", each) for each in sentence.comments):
            yield f"# {key} = {value}"
    is_tagged = any(word.pos for word in words)
    for token in tokens:
        gap = _gap_note(token.gap or "")
        if token.end - token.start > 1:
            cells = f"{token.start + 1}-{token.end}", token.text, *"_" * 7, _misc(token.notes, gap)
            yield "\t".join(cells)
            gap = ""
        for i in range(token.start, token.end):
            word = words[i]
            classes = _class_cells(word.pos or "X" * is_tagged, word.tag, word.morph)
            arc = "_\t_" if word.head is None else f"{word.head + 1}\t{_word(word.dep or 'dep')}"
            arc = "0\troot" if word.head == i else arc
            misc = _misc(word.entity and f"NER={_word(word.entity)}", word.notes, gap)
            yield f"{i + 1}\t{word.text}\t{_line(word.lemma) or '_'}\t{classes}\t{arc}\t_\t{misc}"
    yield ""


def _join_combining(tokens: list[Surface]) -> list[Surface]:
    """Make one range of tokens that Unicode composes, such as a letter and then an accent.

    CoNLL-U is in NFC. Its `# text` then has the composed letter, which neither token has.
    """
    joined = tokens[:1]
    for token in tokens[1:]:
        last = joined[-1]
        if last.gap or is_normalized("NFC", _nfc(last.text) + _nfc(token.text)):
            joined.append(token)
        else:
            joined[-1] = Surface(last.text + token.text, last.start, token.end, token.gap)
    return joined


@lru_cache(maxsize=2**12)
def _class_cells(pos: str, tag: str, morph: str) -> str:
    features = _line("|".join(sorted(morph.split("|"), key=str.lower)))
    return "\t".join(["X" if pos == "SPACE" else pos or "_", _word(tag), features or "_"])


def _gap_note(gap: str) -> str:
    if gap in ("", " "):
        return "" if gap else "SpaceAfter=No"
    return "SpacesAfter=" + "".join([SPACES.get(c, f"\\u{ord(c):04X}") for c in gap])


def _misc(*notes: str) -> str:
    return "|".join(filter(None, notes)) or "_"


def _line(text: str) -> str:
    """The text with one space for each run of whitespace, so that it stays in its line and cell."""
    return " ".join(text.split())


@lru_cache(maxsize=2**12)
def _word(text: str) -> str:
    return "_".join(text.replace("|", " ").split()) or "_"
