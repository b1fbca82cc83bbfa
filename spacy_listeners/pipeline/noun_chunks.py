"""`doc.noun_chunks` for Universal Dependencies trees, in any language. Pickled Docs name it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from spacy.errors import Errors
from spacy.tokens import Doc, Span, Token

NOMINALS = {"nsubj", "obj", "iobj", "obl", "nmod", "appos", "vocative", "dislocated", "expl"}
"""The relations that mark a noun where a token has no part of speech."""
WORD_PARTS = {"compound", "flat", "fixed", "goeswith"}
MODIFIERS = WORD_PARTS | {"det", "amod", "nummod", "clf"}
"""The relations of a noun's dependents that belong to its chunk, on either side."""
OTHERS = "acl advcl advmod aux case cc ccomp conj cop csubj dep discourse list mark orphan"
UNIVERSAL = (
    NOMINALS | MODIFIERS | {*OTHERS.split(), "parataxis", "punct", "reparandum", "root", "xcomp"}
)


@lru_cache(maxsize=64)
def are_universal(labels: tuple[str, ...]) -> bool:
    """Whether all these relations are those of Universal Dependencies 2, or their subtypes."""
    return all(label.lower().partition(":")[0] in UNIVERSAL for label in labels if label)


def use_universal_chunks(doc: Any) -> None:
    """Set `UniversalChunks` on a `Doc`, and on its vocabulary, which pickles and copies use."""
    if not isinstance(doc.vocab.get_noun_chunks, UniversalChunks):
        doc.vocab.get_noun_chunks = UniversalChunks(doc.vocab.get_noun_chunks)
    doc.noun_chunks_iterator = doc.vocab.get_noun_chunks


@dataclass
class UniversalChunks:
    """An iterator for `doc.noun_chunks`: each noun or pronoun with its adjacent modifiers.

    fallback: The language's own iterator, for a tree with other labels, as from another parser.
    """

    fallback: Callable | None = None

    def __call__(self, tokens: Doc | Span) -> Iterator[tuple[int, int, int]]:
        doc = tokens.doc
        if not doc.has_annotation("DEP"):
            raise ValueError(Errors.E029)
        if self.fallback and not are_universal(tuple({token.dep_ for token in doc})):
            yield from self.fallback(tokens)
            return
        chunks = sorted((_first(noun).i, -_last(noun).i) for noun in tokens if _is_noun(noun))
        label, end = doc.vocab.strings.add("NP"), 0
        for first, minus_last in chunks:
            if first >= end:  # Skip a chunk inside a larger one, such as "my" in "my cat".
                end = 1 - minus_last
                yield first, end, label


def _relation(token: Token) -> str:
    return token.dep_.partition(":")[0]


def _is_noun(token: Token) -> bool:
    if not token.pos:
        return _relation(token) in NOMINALS
    return token.pos_ in ("NOUN", "PROPN", "PRON") and _relation(token) not in WORD_PARTS


def _is_between(token: Token) -> bool:
    """Whether the token is punctuation or whitespace, which a chunk may have between modifiers."""
    return token.is_space or _relation(token) == "punct"


def _first(noun: Token) -> Token:
    """A chunk's first token. A modifier or a possessor before the noun is included whole."""
    first = noun
    for child in reversed(list(noun.lefts)):
        if _relation(child) in MODIFIERS or child.dep_ == "nmod:poss":
            first = child.left_edge
        elif not _is_between(child):
            break
    return first


def _last(noun: Token) -> Token:
    """A chunk's last token. A modifier after the noun brings only its own modifiers along."""
    last, rights = noun, noun.rights
    while (child := next(rights, None)) is not None:
        if _relation(child) in MODIFIERS:
            last, rights = child, chain(child.rights, rights)
        elif not _is_between(child):
            break
    return last
