"""The sentences of a CoNLL file as plain records, and the ways between those and a `Doc`."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, repeat
from typing import Any
from unicodedata import normalize

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..words.gaps import with_gaps
from ..words.multiword import FIELDS, TREEBANK, WordFields, main_word, multiword_tokens, set_words
from . import results

DOCUMENT_SENTENCES = 10
"""How many sentences make a document where the file marks none."""
DOCUMENT_WORDS = 300
"""A longer document is cut between sentences, so that it fits in a batch."""
PARAGRAPH_BREAK = "\n\n"


@dataclass(slots=True)
class Word:
    """A syntactic word, which has a line of its own. An empty string is missing annotation."""

    text: str
    lemma: str = ""
    pos: str = ""
    tag: str = ""
    morph: str = ""
    dep: str = ""
    head: int | None = None
    """An index in the sentence's words. The root is its own head."""
    entity: str = ""
    """The word's tag in IOB2."""
    notes: str = ""
    """What the column MISC says of other things than whitespace and the entity tag."""
    line: int = 0


@dataclass(slots=True)
class Surface:
    """A token as the text has it. It stands for the sentence's `words[start:end]`."""

    text: str
    start: int
    end: int
    gap: str | None = None
    """The whitespace after the token, or `None` if the file doesn't say."""
    notes: str = ""
    """As `Word.notes`, for the line of a multiword token."""


@dataclass
class Sentence:
    line: int = 0
    words: list[Word] = field(default_factory=list)
    tokens: list[Surface] = field(default_factory=list)
    """They cover all words, in order."""
    comments: list[str] = field(default_factory=list)
    id: str = ""
    starts_document: bool = False
    starts_paragraph: bool = False

    @property
    def text(self) -> str:
        parts = (token.text + (" " if token.gap is None else token.gap) for token in self.tokens)
        return "".join(parts).rstrip()


def group_sentences(sentences: Iterable[Sentence], most: int) -> Iterator[list[Sentence]]:
    """The sentences of each document. They are `most` in number until the file marks one."""
    group: list[Sentence] = []
    n_words, is_marked = 0, False
    for sentence in sentences:
        is_marked |= sentence.starts_document
        size = len(_pieces(sentence))
        if group and (
            sentence.starts_document
            or (len(group) == most and not is_marked)
            or n_words + size > DOCUMENT_WORDS
            or _is_parsed(sentence) != _is_parsed(group[0])
        ):
            yield group
            group, n_words = [], 0
        group.append(sentence)
        n_words += size
    if group:
        yield group


def _is_parsed(sentence: Sentence) -> bool:
    return any(word.head is not None for word in sentence.words)


def _gaps_after(sentences: list[Sentence]) -> list[str]:
    """The whitespace after each sentence of a document. A blank line ends a paragraph."""
    gaps = []
    for sentence, following in pairwise(sentences):
        gap = " " if (given := sentence.tokens[-1].gap) is None else given
        gaps.append(PARAGRAPH_BREAK if following.starts_paragraph and "\n" not in gap else gap)
    return [*gaps, ""]


# From sentences to a Doc


def make_doc(sentences: list[Sentence], vocab: Vocab, is_treebank: bool = False) -> Doc:
    """The gold document. A treebank's keeps what is needed to write its sentences again.

    That is `user_data[TREEBANK]`, with four things for each sentence: the number of its tokens in
    the `Doc` without whitespace, its comments, the fields of each `Surface`, and its words' notes.
    """
    tokens: list[Word] = []
    gaps: list[str] = []
    starts, multiword, kept = set(), {}, []
    for sentence, last_gap in zip(sentences, _gaps_after(sentences), strict=True):
        starts.add(start := len(tokens))
        for token, gap, words in _doc_tokens(sentence, start):
            if words:
                multiword[len(tokens)] = words
            tokens.append(token)
            gaps.append(" " if gap is None else gap)
        gaps[-1] = last_gap
        surfaces = tuple((t.text, t.start, t.end, t.gap, t.notes) for t in sentence.tokens)
        notes = tuple(word.notes for word in sentence.words)
        kept.append((len(tokens) - start, tuple(sentence.comments), surfaces, notes))

    def column(name: str) -> list | None:
        values = [getattr(token, name) for token in tokens]
        return values if any(each not in ("", None) for each in values) else None

    data: dict = {TREEBANK: tuple(kept)} if is_treebank else {}
    is_spaced = all(each.tokens[0].gap is not None for each in sentences)
    doc = Doc(
        vocab,
        [token.text for token in tokens],
        list(map(bool, gaps)) if is_spaced else None,
        ents=column("entity"),
        tags=column("tag"),
        pos=column("pos"),
        morphs=column("morph"),
        lemmas=column("lemma"),
        heads=column("head"),
        deps=column("dep"),
        sent_starts=None if column("head") else [i in starts for i in range(len(tokens))],
        user_data=data,
    )
    for i, words in multiword.items():
        set_words(doc[i], words)
    unusual = {i: gap for i, gap in enumerate(gaps) if gap not in ("", " ")}
    return with_gaps(doc, unusual) if unusual else doc


def _pieces(sentence: Sentence) -> list[Surface]:
    """The tokens of the `Doc`. One that its words spell, such as "don't", is cut into those."""
    if len(sentence.tokens) == len(sentence.words):
        return sentence.tokens
    pieces: list[Surface] = []
    for token in sentence.tokens:
        texts = [word.text for word in sentence.words[token.start : token.end]]
        if len(texts) > 1 and normalize("NFC", "".join(texts)) == normalize("NFC", token.text):
            pieces += [Surface(text, i, i + 1, "") for i, text in enumerate(texts, token.start)]
            pieces[-1].gap = token.gap
        else:
            pieces.append(token)
    return pieces


def _doc_tokens(
    sentence: Sentence, offset: int
) -> Iterator[tuple[Word, str | None, list[WordFields] | None]]:
    """Each token of the `Doc` with its gap and its `token._.words`. Heads count from `offset`.

    A token of several words has the annotation of the word that is nearest the root.
    """
    words, pieces = sentence.words, _pieces(sentence)
    places = [i for i, piece in enumerate(pieces) for _ in range(piece.start, piece.end)]
    depths = word_depths(words) if len(pieces) < len(words) else {}
    for i, piece in enumerate(pieces):
        own = range(piece.start, piece.end)
        main, entity, fields = own[0], words[own[0]].entity, None
        if len(own) > 1:
            main = min(own, key=lambda n: (words[n].head is None, depths[n]))
            entity = next((words[n].entity for n in own if words[n].entity != "O"), "O")
            fields = [{key: getattr(words[n], key) for key in FIELDS} for n in own]
            for n, each in zip(own, fields, strict=True):
                above = main if each["head"] in (None, n) else each["head"]
                if n == main or each["head"] == words[main].head != main:
                    each["head"] = None
                elif above in own:
                    each["head"] = above - piece.start
                else:
                    distance = places[above] - i
                    each["head"] = distance if distance < 0 else len(own) - 1 + distance
        word = words[main]
        head = None if word.head is None else offset + places[word.head]
        token = Word(piece.text, word.lemma, word.pos, word.tag, word.morph, word.dep, head, entity)
        yield token, piece.gap, fields


def word_depths(words: list[Word]) -> dict[int, int]:
    """How far each word is below a root, or below a word without a head. A cycle is left out."""
    children: dict[int | None, list[int]] = {}
    for i, word in enumerate(words):
        children.setdefault(None if word.head == i else word.head, []).append(i)
    depths = dict.fromkeys(reached := children.get(None, []), 0)
    for i in reached:
        depths |= dict.fromkeys(children.get(i, []), depths[i] + 1)
        reached += children.get(i, [])
    return depths


def given_sentences(doc: Doc) -> list[list[int]] | None:
    """The tokens of each sentence that CoNLL-U gave the document, without whitespace.

    It is `None` for a document from elsewhere, and for one whose tokens were merged or split since.
    """
    data: dict = doc.user_data
    if TREEBANK not in data:
        return None
    tokens = (doc.to_array("IS_SPACE") == 0).nonzero()[0].tolist()
    bounds = [0, *accumulate(kept[0] for kept in data[TREEBANK])]
    return [tokens[a:b] for a, b in pairwise(bounds)] if bounds[-1] == len(tokens) else None


def without_annotation(doc: Doc, vocab: Vocab) -> Doc:
    """A copy with only the tokens and the `user_data`, and a treebank's sentences and words."""
    words, spaces = [token.text for token in doc], [bool(token.whitespace_) for token in doc]
    bare = Doc(vocab, words, spaces, user_data=deepcopy(doc.user_data))
    given = given_sentences(doc)
    for i, parts in multiword_tokens(doc).items():
        set_words(bare[i], [{"text": part["text"]} for part in parts] if given else None)
    mark_given_sentences(bare)
    return bare


def mark_given_sentences(doc: Doc) -> None:
    """Set the sentence starts that CoNLL-U gave the document, so that a pipeline keeps them."""
    if (given := given_sentences(doc)) and not doc.has_annotation("DEP"):
        starts = {tokens[0] for tokens in given}
        for token in doc:
            token.is_sent_start = token.i in starts


# From a Doc to sentences


def sentences_of(doc: Doc) -> list[Sentence]:
    """A document's sentences in syntactic words. Whitespace is no word, but a token's `gap`."""
    table = results.token_columns(doc)
    forms = [" ".join(text.split()) for text in table["text"]]
    lemmas, *tags = (table.get(key, repeat("")) for key in ("lemma", "pos", "tag", "morph", "dep"))
    tokens = list(map(Word, forms, lemmas, *tags))
    for token, score in zip(tokens, table.get("dep_score", ()), strict=False):
        token.notes = "" if score is None else f"DepScore={score}"
    _tag_entities(doc, tokens)

    gaps, text = [" "] * len(doc), doc.text
    for i, following in pairwise(i for i, form in enumerate(forms) if form):
        gaps[i] = text[table["end"][i] : table["start"][following]]
    groups = given_sentences(doc) or [
        [i for i in range(span.start, span.end) if forms[i]] for span in results.sentences(doc)
    ]
    multiword = multiword_tokens(doc)
    sentences = []
    for group in filter(None, groups):
        if "head" in table:
            _set_heads(group, tokens, table["head"])
        sentences.append(_expand([(tokens[i], gaps[i], multiword.get(i)) for i in group]))
    return sentences


def _tag_entities(doc: Doc, tokens: list[Word]) -> None:
    if doc.has_annotation("ENT_IOB"):
        for token in tokens:
            token.entity = "O"
    for span, entity in zip(doc.ents, results.entities(doc), strict=True):
        for n, token in enumerate(each for each in tokens[span.start : span.end] if each.text):
            token.entity = f"{'I' if n else 'B'}-{entity['label']}"
            if not n and entity["score"] is not None:
                token.notes = f"{token.notes}|NERScore={entity['score']}".lstrip("|")


def _set_heads(group: list[int], tokens: list[Word], heads: list[int]) -> None:
    """Give a sentence's tokens their heads, as indices in `group`, and leave only one root.

    A token that hangs on whitespace, or outside the sentence, goes to the nearest token above.
    """
    places, root = {i: n for n, i in enumerate(group)}, None
    for i, n in places.items():
        token, above = tokens[i], heads[i]
        if not token.dep:
            continue
        while above not in places and heads[above] != above:
            above = heads[above]
        token.head = places.get(above, n)
        if token.head == n and root is None:
            root, token.dep = n, "ROOT"
        elif token.head == n or token.dep in ("ROOT", "root"):
            token.head, token.dep = root if token.head == n else token.head, "dep"


def _expand(tokens: list[tuple[Word, str, Any]]) -> Sentence:
    """The sentence of these tokens, each with its gap and its `token._.words`."""
    sentence = Sentence()
    mains: list[int] = []
    for token, gap, parts in tokens:
        start = sentence.tokens[-1].end if mains else 0
        sentence.tokens.append(Surface(token.text, start, start + len(parts or [token]), gap))
        mains.append(start + (main_word(parts) if parts else 0))
    for i, ((token, _, parts), surface) in enumerate(zip(tokens, sentence.tokens, strict=True)):
        token.head = None if token.head is None else mains[token.head]
        if not parts:
            sentence.words.append(token)
            continue
        for n, part in enumerate(parts, surface.start):
            word, above = Word(**{key: part[key] for key in FIELDS}), part["head"]
            if n == mains[i] or token.head is None:
                word.head, word.dep = token.head, token.dep
            elif above is None:
                word.head = token.head
            elif 0 <= above < len(parts):
                word.head = surface.start + above
            else:
                other = i + (above if above < 0 else above - len(parts) + 1)
                word.head = mains[other if 0 <= other < len(tokens) else i]
            word.entity = token.entity if n == surface.start else re.sub("^B", "I", token.entity)
            word.notes = token.notes if n == mains[i] else ""
            sentence.words.append(word)
    return sentence
