"""Files of tagged words: CoNLL-U, CoNLL and IOB columns, and lines of `word|TAG`.

The columns are those of the CoNLL 2002 and 2003 shared tasks, of GermEval 2014, whose words are
numbered, and of Label Studio's export. A file is read more than once, so that all its rows decide
what the columns are. spaCy's own converters take a line with only a tab for part of a sentence,
give missing tags the value "-", and repair broken tag sequences in silence.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..errors import ListenersError
from .conllu import COLUMNS, DECLARATION, ConlluColumns, Rows
from .entity_tags import LETTERS, MISSING, PREFIXED, EntityTags, is_entity_tag
from .options import DEFAULTS, ReadOptions, option
from .sentences import DOCUMENT_SENTENCES, Sentence, Surface, Word, group_sentences, make_doc
from .text import BOM, check_text, lines_of, naming, open_text, whole_lines

CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
NUMBERED_ROW = re.compile(r"\d+[\t ]+\S+[\t ]+\S")
COMMENT = re.compile(r"# ?(?!\S*\t)(\w[\w.: ]* = |\w[\w.:]*=\S*$|new(doc|par)\b)")
PIPED = re.compile(r"\S+\|\S+( +\S+\|\S+)*")
LABEL_STUDIO = " -X- _ "
"""What Label Studio writes between a word and its tag, whose label may have spaces."""


def is_conllu(lines: list[str]) -> bool:
    """Whether a file's first lines are CoNLL-U. A table of ten columns differs by its header."""
    rows = [line for line in lines if not line.startswith("#")]
    if any(map(DECLARATION.match, lines)):
        return True
    return _most([bool(CONLLU_ROW.fullmatch(row)) for row in rows]) and rows[0][0].isdecimal()


def is_columns(lines: list[str]) -> bool:
    """Whether most of these lines are a word with its entity tag, or several as `word|TAG`."""
    is_numbered = _is_numbered(lines)
    lines = [line for line in lines if not _is_comment(line, is_numbered)]
    rows = [_split(line.split()[-1] if PIPED.fullmatch(line) else line) for line in lines]
    for place in range(1, 12):
        values = [row[place] if place < len(row) else "" for row in rows]
        is_tag = [value in LETTERS or is_entity_tag(value) for value in values]
        if len(rows) > 1 and "O" in values and _most(is_tag, 0.9):
            return True
    return False


def read_conll(
    file: Path, encoding: str, options: ReadOptions, vocab: Vocab
) -> Iterator[tuple[int, Doc]]:
    """The file's gold documents, each with its first line."""
    reader = ConllFile(file, encoding, options)
    for group in reader.documents():
        yield group[0].line, make_doc(group, vocab, reader.is_treebank)


class ConllFile:
    """A file's sentences as plain records. `is_treebank` says whether the file is CoNLL-U."""

    def __init__(
        self, file: Path, encoding: str = "utf-8", options: ReadOptions = DEFAULTS
    ) -> None:
        self.file, self.encoding, self.repair = file, encoding, options.repair
        with open_text(file, encoding) as stream:
            head = [line.lstrip(BOM) for _, line in islice(lines_of(stream), 200)]
        head = list(filter(None, head))
        self.is_treebank = options.input_format == "conllu" or is_conllu(head)
        self.is_numbered = self.is_treebank or _is_numbered(head)
        self.columns: ConlluColumns | _TagColumns
        if self.is_treebank:
            declared = (match[1].split() for match in map(DECLARATION.match, head) if match)
            self.columns = ConlluColumns(file, next(declared, COLUMNS), options.label_column)
        else:
            self.columns = _TagColumns(file, (rows for _, rows in self._blocks()), options)

    def documents(self) -> Iterator[list[Sentence]]:
        """The sentences of each document.

        A treebank's have several, so that a parser learns where sentences start. Other files give
        a document for each sentence, unless they mark their documents.
        """
        return group_sentences(self.sentences(), DOCUMENT_SENTENCES if self.is_treebank else 1)

    def sentences(self) -> Iterator[Sentence]:
        all_tags = (self.columns.entity_tags(rows) for _, rows in self._blocks())
        scheme = EntityTags(all_tags, self.repair)
        for comments, rows in self._blocks():
            sentence = self.columns.parse(rows)
            _apply_comments(sentence, comments)
            # Label Studio writes one -DOCSTART- for the file, and a blank line after each task.
            sentence.starts_document &= LABEL_STUDIO not in rows[0][1]
            if scheme.has_any:
                self._standardize_tags(sentence.words, scheme)
            yield sentence

    def _standardize_tags(self, words: list[Word], scheme: EntityTags) -> None:
        given = [word.entity for word in words]
        tags = scheme.to_iob2(given, lambda i: f"{self.file}, line {words[i].line}")
        for word, tag in zip(words, tags, strict=True):
            word.entity = tag

    def _blocks(self) -> Iterator[tuple[list[str], Rows]]:
        """Each sentence's comments and its other lines."""
        comments: list[str] = []
        rows: Rows = []
        with open_text(self.file, self.encoding) as stream:
            for number, line in chain(whole_lines(stream), [(0, "")]):
                if not line.isascii():
                    with naming(f"{self.file}, line {number}"):
                        check_text(line)
                line = line.lstrip(BOM).strip(" \t\n")
                is_start = line.startswith("-DOCSTART-")
                if rows and (not line.strip() or is_start or PIPED.fullmatch(rows[0][1])):
                    yield comments, rows
                    comments, rows = [], []
                if is_start:
                    comments.append("# newdoc")
                elif (self.is_numbered or not rows) and _is_comment(line, self.is_numbered):
                    comments.append(line)
                elif not rows and PIPED.fullmatch(line):
                    rows = [(number, word) for word in line.split()]
                elif line.strip():
                    rows.append((number, line))


def _apply_comments(sentence: Sentence, comments: list[str]) -> None:
    sentence.comments = comments
    for comment in comments:
        sentence.starts_document |= bool(re.match(r"# ?newdoc\b", comment))
        sentence.starts_paragraph |= bool(re.match(r"# ?newpar\b", comment))
        if match := re.match(r"# ?sent_id ?= ?(.*)", comment):
            sentence.id = match[1]
        if match := re.match(r"# ?text ?= ?(.*)", comment):
            _take_gaps(sentence.tokens, match[1])


def _take_gaps(tokens: list[Surface], text: str) -> None:
    """Set the whitespace between the tokens as `text` has it, if they spell that text."""
    gaps, end = [], 0
    for token in tokens:
        if not text.startswith(token.text, end):
            return
        start = end = end + len(token.text)
        while text[end : end + 1].isspace():
            end += 1
        gaps.append(text[start:end])
    for token, gap in zip(tokens[:-1], gaps, strict=False):
        if token.gap in (None, "", " "):  # `SpacesAfter` can say more, such as a line break.
            token.gap = gap
    if tokens[-1].gap is None:
        tokens[-1].gap = " "


def _is_numbered(lines: list[str]) -> bool:
    return _most([bool(NUMBERED_ROW.match(line)) for line in lines if line[0] != "#"], 0.9)


def _is_comment(line: str, is_numbered: bool) -> bool:
    """Where words have no numbers, one can be "#" too, but then a tab or a few tags follow it."""
    if is_numbered or not line.startswith("#"):
        return line.startswith("#")
    cells = line.split(" ")
    is_prose = cells[0] == "#" and len(cells) > 2 and not any(map(is_entity_tag, cells))
    return is_prose or bool(COMMENT.match(line))


def _split(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    if LABEL_STUDIO in line:
        word, _, tag = line.rpartition(LABEL_STUDIO)
        return [word, "-X-", "_", tag]
    if PIPED.fullmatch(line):  # The word itself may be a "|".
        first, *tags = line[1:].split("|")
        return [line[0] + first, *tags]
    return re.split(" +", line)


def _most(truths: list[bool], share: float = 0.5) -> bool:
    return sum(truths) > share * len(truths)


@lru_cache(maxsize=2**12)
def _cell_kind(cell: str) -> str:
    if cell in ("O", *MISSING):
        return "outside" if cell == "O" else "missing"
    if is_entity_tag(cell) and PREFIXED.fullmatch(cell):
        return "phrase" if cell in ("B-NP", "I-NP") else "entity"
    if is_entity_tag(cell) or cell in LETTERS:
        return "doubtful"
    return "number" if cell.isdecimal() else "other"


class _TagColumns:
    """Reads the sentences of a file without column names, once all its `blocks` have been seen."""

    def __init__(self, file: Path, blocks: Iterable[Rows], options: ReadOptions) -> None:
        self.file = file
        lines = chain.from_iterable(blocks)
        first = list(islice(lines, 1))
        where = f"{file}, line {first[0][0] if first else 1}"
        rows = Counter(tuple(map(_cell_kind, _split(line))) for _, line in chain(first, lines))
        self.width = max(
            {len(row) for row in rows},
            key=lambda width: sum(n for row, n in rows.items() if len(row) == width),
            default=0,
        )
        self.rows = {row: n for row, n in rows.items() if len(row) == self.width}
        """How many rows have each sequence of `_cell_kind`s."""
        is_numbered = self.width > 2 and self._share(0, "number") > 0.9
        self.text = self._stated(options.text_column, int(is_numbered))
        after = range(self.text + 1, self.width)
        tagged = list(filter(self._has_entity_tags, after))
        others = [i for i in after if i not in tagged and self._share(i, "missing") < 0.5]
        # CoNLL 2003 has the phrases, such as B-NP, before the entities.
        tagged = [i for i in tagged if not self._share(i, "phrase")] or tagged
        if is_numbered and len(tagged) == 2 and self._is_nested(*tagged):
            del tagged[1]
        self.entity = tagged[0] if tagged else None
        self.tag = self.text + 1 if self.text + 1 in others else None
        if options.label_column and options.label_column.isdecimal():
            stated = self._stated(options.label_column, 0)
            self.entity, self.tag = (None, stated) if stated in others else (stated, None)
        elif len(tagged) > 1:
            numbers = " and ".join(str(i + 1) for i in tagged[:10])
            raise ListenersError(
                f"{where}: Columns {numbers} hold entity tags. Choose one with "
                f"{option('label_column')}."
            )
        elif len(others) > 1 and not tagged:
            raise ListenersError(
                f"{where}: Several columns could hold the tags. Give the number of one with "
                f"{option('label_column')}."
            )

    def __str__(self) -> str:
        used = {"words": self.text, "tags": self.tag, "entities": self.entity}
        parts = [f"{name}: column {i + 1}" for name, i in used.items() if i is not None]
        unread = [str(i + 1) for i in range(self.text, self.width) if i not in used.values()]
        return ", ".join(parts + [f"not read: column {' and '.join(unread)}"] * bool(unread))

    def _share(self, column: int, *kinds: str) -> float:
        """The share of the rows that have a cell of one of these kinds in the column."""
        found = sum(n for row, n in self.rows.items() if row[column] in kinds)
        return found / sum(self.rows.values())

    def _has_entity_tags(self, column: int) -> bool:
        """Tags such as B or LOC-B count only beside O, since parts of speech can look the same."""
        doubtful = self._share(column, "doubtful") if self._share(column, "outside") else 0
        return self._share(column, "outside", "entity", "phrase") + doubtful > 0.5

    def _is_nested(self, outer: int, inner: int) -> bool:
        """Whether the inner column's entities lie in the outer's, but for slips, as in GermEval."""
        rows = [(row[outer], n) for row, n in self.rows.items() if row[inner] != "outside"]
        return sum(n for kind, n in rows if kind == "outside") <= 0.1 * sum(n for _, n in rows)

    def _stated(self, column: str | None, default: int) -> int:
        if not (column and column.isdecimal()):  # A name is meant for the tables in the folder.
            return default
        if not 1 <= int(column) <= self.width:
            raise ListenersError(f"{self.file} has {self.width} columns, and no column {column}.")
        return int(column) - 1

    def entity_tags(self, rows: Rows) -> list[str]:
        return [word.entity for word in self.parse(rows).words]

    def parse(self, rows: Rows) -> Sentence:
        """The sentence on these lines."""
        sentence = Sentence(rows[0][0])
        for i, (number, line) in enumerate(rows):
            cells = _split(line)
            if len(cells) != self.width or not (text := cells[self.text]):
                raise ListenersError(
                    f"{self.file}, line {number}: {line!r:.60} is not a word in {self.width} "
                    "columns, as the other lines are. Mend it. A blank line ends a sentence."
                )
            entity, tag = ("" if n is None else cells[n] for n in (self.entity, self.tag))
            tag = "" if tag in MISSING else tag
            sentence.words.append(Word(text, tag=tag, entity=entity, line=number))
            sentence.tokens.append(Surface(text, i, i + 1))
        return sentence
