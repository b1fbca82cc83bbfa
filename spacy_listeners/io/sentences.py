"""The sentences of a CoNLL file, and how they are put together into documents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from spacy.tokens import Doc
from spacy.vocab import Vocab

DOCUMENT_SENTENCES = 10
"""How many sentences make a document where the file marks none."""
DOCUMENT_WORDS = 300
"""A longer document is cut between sentences, so that it fits in a batch."""


@dataclass
class Word:
    """A token. An empty string is missing annotation, and `head` is an index in the sentence."""

    text: str
    gap: str | None = None
    """The whitespace after it, or `None` if the file doesn't say."""
    entity: str = ""
    """Its IOB tag."""
    tag: str = ""
    pos: str = ""
    morph: str = ""
    lemma: str = ""
    dep: str = ""
    head: int | None = None


@dataclass
class Sentence:
    line: int
    words: list[Word] = field(default_factory=list)
    starts_document: bool = False
    text: str | None = None
    """As a comment `# text = ...` gives it."""

    def take_gaps_from_text(self) -> None:
        """Set the whitespace between the words as `text` has it, if they spell that text."""
        rest, gaps = self.text or "", []
        for word in self.words:
            if not rest.startswith(word.text):
                return
            after = rest[len(word.text) :]
            rest = after.lstrip()
            gaps.append(after[: len(after) - len(rest)])
        for word, gap in zip(self.words[:-1], gaps, strict=False):
            word.gap = gap
        if self.words[-1].gap is None:
            self.words[-1].gap = " "


def documents(sentences: Iterable[Sentence], vocab: Vocab, most: int) -> Iterator[tuple[int, Doc]]:
    """Documents with their first lines. They have `most` sentences until the file marks one."""
    group: list[Sentence] = []
    n_words, is_marked = 0, False
    for sentence in sentences:
        is_marked |= sentence.starts_document
        if group and (
            sentence.starts_document
            or (len(group) == most and not is_marked)
            or n_words + len(sentence.words) > DOCUMENT_WORDS
            or _is_parsed(sentence) != _is_parsed(group[0])
        ):
            yield group[0].line, _make_doc(group, vocab)
            group, n_words = [], 0
        group.append(sentence)
        n_words += len(sentence.words)
    if group:
        yield group[0].line, _make_doc(group, vocab)


def _is_parsed(sentence: Sentence) -> bool:
    return sentence.words[0].head is not None


def _make_doc(sentences: list[Sentence], vocab: Vocab) -> Doc:
    sentences[-1].words[-1].gap = sentences[-1].words[-1].gap and ""
    words: list[Word] = []
    starts = set()
    for sentence in sentences:
        starts.add(len(words))
        words += _with_space_tokens(sentence.words, len(words))

    def column(name: str) -> list | None:
        values = [getattr(word, name) for word in words]
        return values if any(each not in ("", None) for each in values) else None

    is_spaced = all(word.gap is not None for word in words)
    return Doc(
        vocab,
        [word.text for word in words],
        [word.gap == " " for word in words] if is_spaced else None,
        ents=column("entity"),
        tags=column("tag"),
        pos=column("pos"),
        morphs=column("morph"),
        lemmas=column("lemma"),
        heads=column("head"),
        deps=column("dep"),
        sent_starts=None if column("head") else [i in starts for i in range(len(words))],
    )


def _with_space_tokens(words: list[Word], offset: int) -> list[Word]:
    """spaCy keeps one space with a token, and any other whitespace as a token of its own.

    The heads are counted anew, from `offset`.
    """
    tokens: list[Word] = []
    places = []
    for i, word in enumerate(words):
        places.append(offset + len(tokens))
        tokens.append(replace(word, gap=" ") if word.gap and word.gap[0] == " " else word)
        if rest := (word.gap or "").removeprefix(" "):
            following = words[i + 1].entity if i + 1 < len(words) else ""
            entity = following if following.startswith("I-") else word.entity and "O"
            head = None if word.head is None else i
            tokens.append(Word(rest, "", entity, dep=word.dep and "dep", head=head))
    for token in tokens:
        token.head = None if token.head is None else places[token.head]
    return tokens
