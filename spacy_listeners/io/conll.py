"""Files of tagged words: CoNLL-U, CoNLL and IOB columns, and lines of `word|TAG`.

spaCy's own converters take a line with only a tab for part of a sentence, give missing tags the
value "-", and repair broken tag sequences in silence.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..errors import ListenersError
from .conllu import ROW, parse_words
from .options import ReadOptions, option
from .sentences import DOCUMENT_SENTENCES, Sentence, Word, documents
from .text import BOM, check_text, lines_of, naming, open_text, whole_lines

ENTITY_TAG = re.compile(r"O|([BILUES])[-_](.+)", re.IGNORECASE)
COMMENT = re.compile(r"# ?(?!\S*\t)(\w[\w.: ]* = |\w[\w.:]*=\S*$|new(doc|par)\b)")
PIPED = re.compile(r"\S+\|\S+( +\S+\|\S+)*")
SAMPLE_SENTENCES = 1000
"""How many sentences decide what the columns are, and how the entity tags are meant."""
MISSING = ("", "-", "_")

Rows = list[tuple[int, str]]
"""A sentence's lines, with their numbers."""


def is_conllu(lines: list[str]) -> bool:
    """Whether most of these lines, apart from comments, are rows of CoNLL-U."""
    return _most([bool(ROW.fullmatch(line)) for line in lines if not line.startswith("#")])


def is_columns(lines: list[str]) -> bool:
    """Whether most of these lines are a word with its entity tag, or several as `word|TAG`."""
    lines = [line for line in lines if not _is_comment(line)]
    rows = [_split(line.split()[-1] if PIPED.fullmatch(line) else line) for line in lines]
    for place in range(1, 12):
        values = [row[place] if place < len(row) else "" for row in rows]
        if len(rows) > 1 and "O" in values and _most(list(map(_is_entity_tag, values)), 0.9):
            return True
    return False


def read_conll(
    file: Path, encoding: str, options: ReadOptions, vocab: Vocab
) -> Iterator[tuple[int, Doc]]:
    """The file's documents, each with its first line.

    A treebank's have several sentences, so that a parser learns where those start. Other files
    give one for each sentence, unless they mark their documents.
    """
    with open_text(file, encoding) as stream:
        is_treebank = is_conllu([line for _, line in islice(lines_of(stream), 200)])
    blocks = _blocks(file, encoding, is_treebank)
    sample = list(islice(blocks, SAMPLE_SENTENCES))
    if not (rows := [rows for _, rows in sample]):
        return
    if is_treebank:
        parse: Callable[[Rows], list[Word]] = partial(parse_words, file=str(file))
    else:
        parse = _Columns(str(file), rows, options)
    tags = _EntityTags(str(file), [parse(each) for each in rows], options.repair)

    def sentences() -> Iterator[Sentence]:
        for sentence, each in chain(sample, blocks):
            sentence.words = parse(each)
            sentence.take_gaps_from_text()
            tags.standardize(sentence.words, [number for number, _ in each])
            yield sentence

    yield from documents(sentences(), vocab, DOCUMENT_SENTENCES if is_treebank else 1)


def _blocks(file: Path, encoding: str, is_treebank: bool) -> Iterator[tuple[Sentence, Rows]]:
    """Each sentence with what its comments say, but no words yet, and its lines."""
    sentence = Sentence(0)
    rows: Rows = []
    with open_text(file, encoding) as stream:
        for number, line in chain(whole_lines(stream), [(0, "")]):
            if not line.isascii():
                with naming(f"{file}, line {number}"):
                    check_text(line)
            line = line.lstrip(BOM).strip(" \t\n")
            is_start = line.startswith("-DOCSTART-")
            if rows and (not line.strip() or is_start or PIPED.fullmatch(rows[0][1])):
                sentence.line = rows[0][0]
                yield sentence, rows
                sentence, rows = Sentence(0), []
            is_comment = line.startswith("#") and (is_treebank or (not rows and _is_comment(line)))
            if is_start or is_comment:
                sentence.starts_document |= is_start or bool(re.match(r"# ?newdoc\b", line))
                if text := re.match(r"# ?text ?= ?(.*)", line):
                    sentence.text = text[1]
            elif PIPED.fullmatch(line) and not rows:
                rows = [(number, word) for word in line.split()]
            elif line.strip():
                rows.append((number, line))


def _is_comment(line: str) -> bool:
    """A word can be "#" too, but then a tab or a few tags follow it."""
    cells = line.split(" ")
    is_prose = cells[0] == "#" and len(cells) > 2 and not any(map(_is_entity_tag, cells))
    return is_prose or bool(COMMENT.match(line))


def _split(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    if PIPED.fullmatch(line):  # The word itself may be a "|".
        first, *tags = line[1:].split("|")
        return [line[0] + first, *tags]
    return re.split(" +", line)


def _is_entity_tag(value: str) -> bool:
    return value == "O" or bool(re.match("[BILUES][-_][^ ]+$|[bi]-[a-z_-]+$", value))


def _most(truths: list[bool], share: float = 0.5) -> bool:
    return sum(truths) > share * len(truths)


class _Columns:
    """Reads the words of a sentence, once a `sample` of sentences has shown what each column is."""

    def __init__(self, file: str, sample: list[Rows], options: ReadOptions) -> None:
        rows = [_split(line) for each in sample for _, line in each]
        widths = list(map(len, rows))
        self.file, self.width = file, max(set(widths), key=widths.count)
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        where = f"{file}, line {sample[0][0][0]}"
        is_counted = self.width > 2 and _most([value.isdecimal() for value in columns[0]], 0.9)
        self.text = self._stated(options.text_column, where, int(is_counted))
        tagged, others = [], []
        for i, values in enumerate(columns[self.text + 1 :], self.text + 1):
            if _most([_is_entity_tag(value) for value in values]):
                tagged.append(i)
            elif _most([value not in MISSING for value in values]):
                others.append(i)
        # CoNLL 2003 has the phrases, such as B-NP, before the entities.
        tagged = [
            i for i in tagged if "B-NP" not in columns[i] and "I-NP" not in columns[i]
        ] or tagged
        if len(tagged) > 1 and not options.label_column:
            numbers = " and ".join(str(i + 1) for i in tagged)
            raise ListenersError(
                f"{where}: Columns {numbers} hold entity tags. Choose one with "
                f"{option('label_column')}."
            )
        self.entity = tagged[0] if tagged else None
        self.tag = self.text + 1 if self.text + 1 in others else None
        if options.label_column:
            stated = self._stated(options.label_column, where, 0)
            self.entity, self.tag = (None, stated) if stated in others else (stated, None)
        elif len(others) > 1 and not tagged:
            raise ListenersError(
                f"{where}: Several columns could hold the tags. Give the number of one with "
                f"{option('label_column')}."
            )

    def _stated(self, column: str | None, where: str, default: int) -> int:
        if not (column and column.isdecimal()):  # A name is meant for the tables in the folder.
            return default
        if not 1 <= int(column) <= self.width:
            raise ListenersError(f"{where}: It has {self.width} columns, and no column {column}.")
        return int(column) - 1

    def __call__(self, rows: Rows) -> list[Word]:
        words = []
        for number, line in rows:
            cells = _split(line)
            if len(cells) != self.width or not cells[self.text]:
                raise ListenersError(
                    f"{self.file}, line {number}: {line!r:.60} is not a word in {self.width} "
                    "columns, as the other lines are. Mend it. A blank line ends a sentence."
                )
            entity, tag = ("" if i is None else cells[i] for i in (self.entity, self.tag))
            words.append(Word(cells[self.text], None, entity, "" if tag in MISSING else tag))
        return words


class _EntityTags:
    """Rewrites entity tags as IOB2, in which every entity begins with B.

    In IOB1 an entity begins with I, unless it touches one of its kind. The `sample` shows which.
    """

    def __init__(self, file: str, sample: list[list[Word]], repair: bool) -> None:
        tags = [tag for words in sample for tag in ["O", *(word.entity for word in words)]]
        self.file, self.has_any = file, any(word.entity for words in sample for word in words)
        self.has_prefixes = any(tag != "O" and _is_entity_tag(tag) for tag in tags)
        self.may_begin_inside = repair or not any(
            tag[:2].upper() in ("B-", "B_") and tag[2:] != before[2:]
            for before, tag in pairwise(tags)
        )

    def standardize(self, words: list[Word], numbers: list[int]) -> None:
        """Rewrite a sentence's tags. `numbers` are the lines that it was read from."""
        inside = None
        for word, number in zip(words, numbers, strict=False):
            tag = word.entity or "O" * self.has_any
            if tag in MISSING or tag == "O":
                word.entity, inside = "O" * (tag == "O"), None
                continue
            match = ENTITY_TAG.fullmatch(tag if self.has_prefixes else f"I-{tag}")
            if not match or not match[1]:
                raise ListenersError(
                    f"{self.file}, line {number}: {tag!r} is not an entity tag such as O, B-PER "
                    "or I-PER. Mend it, or remove the line if it is a header."
                )
            prefix, label = match[1].upper(), match[2]
            goes_on = prefix in "ILE" and label == inside
            if prefix in "ILE" and not goes_on and not self.may_begin_inside:
                raise ListenersError(
                    f"{self.file}, line {number}: {tag} continues no {label} entity. Mend the "
                    f"tags, or let it begin one with {option('repair')}."
                )
            word.entity = f"{'I' if goes_on else 'B'}-{label}"
            inside = label if prefix in "BI" else None
