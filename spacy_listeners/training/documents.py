"""Making a corpus of sentences look like the documents that a pipeline will be given.

A treebank rarely says what stood between its sentences, and many entity corpora have one sentence
for each document. A model that learns from those as they are fails on line breaks, on Thai with
spaces between sentences, and on entities in the middle of a long text.
"""

import random
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from spacy.tokens import Doc, Span

from ..io.sentences import DOCUMENT_WORDS, PARAGRAPH_BREAK, given_sentences
from ..listeners.updates import SPAN_KEYS
from ..words.gaps import with_gaps
from ..words.multiword import multiword_tokens, set_words

GAPS = (" ", "\n", PARAGRAPH_BREAK)
STYLES = {"given": 40, "spaces": 20, "lines": 10, "mixed": 15, "wrapped": 15}
"""How often, in percent, a treebank's document gets each style of whitespace."""
SENTENCE_TOKENS = 80
"""A document of entities counts as a sentence up to this length."""
RUN_LENGTHS = (1, 1, 2, 3, 4, 6)
"""How many such sentences make a document."""
PASSAGE_LENGTHS = (1, 2, 2, 3, 3, 4)
"""How many of a treebank's sentences make a short passage."""


def as_documents(docs: Iterable[Doc]) -> Iterator[Doc]:
    """The gold documents for training, in their order and with every sentence once.

    Documents that have categories or come with their own whitespace and length pass unchanged.
    """
    generator = random.Random(0)
    run: list[Doc] = []
    length = 1
    for doc in docs:
        can_join = is_entity_sentence(doc)
        if run and not (can_join and len(run) < length and _fits(run, doc)):
            yield _join(run, generator)
            run, length = [], generator.choice(RUN_LENGTHS)
        if can_join:
            run.append(doc)
        else:
            yield _vary_gaps(doc, generator)
    if run:
        yield _join(run, generator)


def _vary_gaps(doc: Doc, generator: random.Random) -> Doc:
    """A treebank's document in one of the `STYLES`."""
    if doc.cats or not (sentences := given_sentences(doc)):
        return doc
    ends = [tokens[-1] for tokens in sentences[:-1]]
    match generator.choices(list(STYLES), list(STYLES.values()))[0]:
        case "spaces":
            gaps = dict.fromkeys(ends, " ")
        case "lines":
            gaps = dict.fromkeys(ends, "\n")
        case "mixed":
            gaps = {i: generator.choice(GAPS) for i in ends if generator.random() < 0.75}
        case "wrapped":  # Without these, a model would take every line break for a sentence's end.
            gaps = dict.fromkeys(_line_ends(doc, generator.randrange(50, 100)), "\n")
        case _:
            return doc
    return with_gaps(doc, gaps)


def _line_ends(doc: Doc, width: int) -> Iterator[int]:
    """The tokens whose space becomes a line break where the text is wrapped at about `width`."""
    start = 0
    for token in doc:
        if token.is_space or (token.whitespace_ and token.idx + len(token) - start > width):
            start = token.idx + len(token)
            if not token.is_space:
                yield token.i


def is_entity_sentence(doc: Doc) -> bool:
    """Whether a document is one short sentence with entities, and so may be joined with others."""
    is_one = 0 < len(doc) <= SENTENCE_TOKENS and not (doc.to_array("SENT_START")[1:] == 1).any()
    is_plain = not doc.cats and not doc.has_annotation("DEP") and not given_sentences(doc)
    return is_one and is_plain and doc.has_annotation("ENT_IOB")


def _fits(run: list[Doc], doc: Doc) -> bool:
    """Whether there is room, and both are annotated for the same things, as `user_data` says."""
    first = run[0]
    is_alike = (doc.user_data, doc.has_unknown_spaces) == (
        first.user_data,
        first.has_unknown_spaces,
    )
    return is_alike and sum(map(len, run)) + len(doc) <= DOCUMENT_WORDS


def _join(run: list[Doc], generator: random.Random) -> Doc:
    """One document of these sentences, with the same gap after each."""
    if len(run) == 1:
        return run[0]
    doc = Doc.from_docs(run, exclude=["tensor", "user_data"])  # type: ignore[call-arg]
    doc.user_data, doc.has_unknown_spaces = run[0].user_data, run[0].has_unknown_spaces
    if not any(each.to_array("SENT_START")[1:].any() for each in run):
        unknown: Any = 0 * doc.to_array("SENT_START")  # A table's row need not be a sentence.
        doc.from_array(["SENT_START"], unknown)
    ends = [end - 1 for end in accumulate(map(len, run[:-1])) if not doc[end - 1].is_space]
    return with_gaps(doc, dict.fromkeys(ends, generator.choice((" ", *GAPS))))


def as_passages(docs: Iterable[Doc]) -> Iterator[Doc]:
    """Every document twice, and a treebank's cut into passages of a few sentences.

    A small treebank cannot teach an encoder to ignore many other sentences. The second round cuts
    in other places, so that most boundaries between sentences lie inside some passage.
    """
    generator = random.Random(0)
    for doc in (copy for each in docs for copy in (each, each)):
        if doc.cats or any(doc.spans.values()) or not (sentences := given_sentences(doc)):
            yield doc
            continue
        while run := sentences[: generator.choice(PASSAGE_LENGTHS)]:
            yield _passage(doc[run[0][0] : run[-1][-1] + 1])
            sentences = sentences[len(run) :]


def _passage(span: Span) -> Doc:
    """Some whole sentences as a document, with their multiword tokens."""
    doc, whole = span.as_doc(), span.doc
    doc.has_unknown_spaces = whole.has_unknown_spaces
    doc.user_data = {key: value for key, value in whole.user_data.items() if key == SPAN_KEYS}
    for i, words in multiword_tokens(whole).items():
        if span.start <= i < span.end:
            set_words(doc[i - span.start], words)
    return doc
