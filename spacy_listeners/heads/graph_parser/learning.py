"""The parser's gold targets for a batch of examples, and its loss against them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.training import Example
from thinc.api import Model

from ...words.alignment import UNKNOWN, align
from ..losses import Aim, cross_entropy
from ..words import NO_GAP, Words, changes
from .decoding import LONGEST_SENTENCE, NO_RELATION
from .model import JOINS, Roles, score_arcs, score_boundaries, score_relations


class GoldParse(NamedTuple):
    """One value for each predicted token. Any may be `UNKNOWN`."""

    boundaries: NDArray
    sentences: NDArray
    """The number of the token's sentence in its document."""
    offsets: NDArray
    """The distance from the token to its head. Ignore it where the relation is unknown."""
    relations: NDArray
    """The hash of the label, or 0 if it is unknown."""


def gold_of_all(examples: Sequence[Example]) -> GoldParse:
    return GoldParse(*map(numpy.concatenate, zip(*map(_gold_of, examples), strict=True)))


def _gold_of(example: Example) -> GoldParse:
    """Carry a gold parse over to the predicted tokens, where the two can be matched.

    The first part of a gold word takes its place in the tree, and further parts attach to that.
    """
    alignment = align(example)
    rows = alignment.rows
    words, is_part = alignment.words[rows], alignment.is_part[rows]
    heads, deps, marks = example.reference.to_array([HEAD, DEP, SENT_START]).T
    heads = heads.astype(numpy.int64) + numpy.arange(len(heads))
    # The token in which each head starts. If a head is whitespace, the next word's token.
    token_of = rows[alignment.last[rows].searchsorted(heads[words]).clip(max=len(rows) - 1)]
    whole = numpy.maximum.accumulate(numpy.where(is_part, 0, rows))

    sentences, offsets = numpy.zeros((2, len(example)), int)
    gold = GoldParse(alignment.starts, sentences, offsets, numpy.zeros(len(example), "uint64"))
    gold.boundaries[rows[is_part]] = JOINS
    gold.sentences[rows] = (marks == 1).cumsum()[words]
    gold.offsets[rows] = numpy.where(is_part, whole, token_of) - rows
    gold.relations[rows] = deps[words]
    gold.relations[rows[is_part]] = example.reference.vocab.strings.add(NO_RELATION)
    return gold


def parser_loss(
    model: Model,
    examples: Sequence[Example],
    output: Any,
    labels: list[str],
    learn_tokens: bool,
    aim: Aim,
) -> tuple[float, Any]:
    """The loss of boundaries, arcs and relations, and its gradient for the model's `output`."""
    ops: Any = model.ops
    words = Words([example.predicted for example in examples])
    gold = gold_of_all(examples)
    gradient = ops.alloc2f(*output.shape)
    if not len(words.rows):
        return 0.0, gradient
    roles, d_roles = Roles.of(model, output), Roles.of(model, gradient)

    boundaries = gold.boundaries[words.rows]
    joins = (boundaries == JOINS) & (words.gaps == NO_GAP) & learn_tokens
    boundaries[(boundaries == JOINS) & ~joins] = 0
    logits, backprop = score_boundaries(model, roles, words, True)
    loss, d_logits = cross_entropy(ops.softmax(logits), boundaries, aim)
    d_roles.after[...], d_roles.before[...] = backprop(d_logits)

    rows = words.rows[~joins]
    sentences = (changes(gold.sentences[rows]) | changes(words.owners[rows])).cumsum()
    heads = (rows.searchsorted(rows + gold.offsets[rows], "right") - 1).clip(0)
    has_head = (gold.relations[rows] != 0) & (sentences[heads] == sentences)
    for start, end in _blocks(sentences):
        own, block = ops.xp.asarray(rows[start:end]), slice(start, end)
        logits, backprop = score_arcs(Roles.of(model, output[own]), sentences[block])
        is_known = has_head[block] & (start <= heads[block]) & (heads[block] < end)
        truths = numpy.where(is_known, heads[block] - start, UNKNOWN)
        arc_loss, d_logits = cross_entropy(ops.softmax(logits), truths, aim)
        for d_role, d_own in zip(d_roles, backprop(d_logits), strict=False):
            d_role[own] = d_own
        loss += arc_loss

    index = {examples[0].reference.vocab.strings[label]: i for i, label in enumerate(labels)}
    truths = numpy.array([index.get(each, UNKNOWN) for each in gold.relations[rows].tolist()])
    truths[~has_head | (heads == numpy.arange(len(rows)))] = UNKNOWN
    logits, backprop = score_relations(model, roles, rows, heads, True)
    relation_loss, d_logits = cross_entropy(ops.softmax(logits), truths, aim)
    d_roles.dependent[...], d_roles.head[...] = backprop(d_logits)
    return loss + relation_loss, gradient


def _blocks(sentences: NDArray) -> Iterator[tuple[int, int]]:
    """Ranges of words to score at once: whole sentences, unless one is too long by itself."""
    start = 0
    while start < len(sentences):
        end = min(start + LONGEST_SENTENCE, len(sentences))
        if end < len(sentences) and sentences[end] != sentences[start]:
            end = int(sentences.searchsorted(sentences[end]))
        yield start, end
        start = end
