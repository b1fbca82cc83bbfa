"""From the parser's scores to words, sentences and trees, keeping any preset annotation."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.attrs import DEP, ENT_IOB, HEAD, SENT_START
from spacy.tokens import Doc
from thinc.api import Model, to_numpy

from ...words.multiword import TREEBANK
from ..words import IOB_BEGIN, IOB_INSIDE, NO_GAP, Words, changes
from .model import GOES_ON, JOINS, NEW_SENTENCE, Roles, score_boundaries, score_relations
from .trees import find_trees

ROOT, NO_RELATION = "ROOT", "dep"
LONGEST_SENTENCE = 256
"""A longer sentence is cut at its likeliest boundary, which keeps time and memory linear."""


class Parse(NamedTuple):
    """One value for each token of all documents."""

    joins: NDArray
    """Whether the token is a part of the word before it. Its other values then mean nothing."""
    starts: NDArray
    heads: NDArray
    """The head's token number, counted through all documents."""
    labels: NDArray
    """The relation's index in the parser's labels, or -1 to keep the token's own relation."""
    scores: NDArray
    """The probability of the head and the label, or NaN if the model didn't choose them."""


def decode(
    model: Model,
    docs: Sequence[Doc],
    output: Any,
    labels: list[str],
    learn_tokens: bool,
    overwrite: bool,
    temperature: float,
) -> Parse:
    """Choose sentences, trees and relations from `output`, which the model gave for `docs`."""
    words = Words(docs, SENT_START, HEAD, DEP, ENT_IOB)
    marks, offsets, deps, iob = words.columns
    tokens = numpy.arange(len(marks))
    given = numpy.where(deps != 0, tokens + offsets.astype(numpy.int64), -1)
    marks = _marks_around_arcs(words, marks, given)
    if overwrite:  # As in spaCy's parser, the old trees' sentences stay and their arcs go.
        given[:] = -1
    parse = Parse(
        joins=numpy.zeros(len(tokens), bool),
        starts=(marks == 1) | changes(words.owners),
        heads=numpy.full(len(tokens), -1),
        labels=numpy.full(len(tokens), labels.index(NO_RELATION)),
        scores=numpy.full(len(tokens), numpy.nan),
    )
    if len(words.rows):
        roles = Roles.of(model, output)
        logits = to_numpy(score_boundaries(model, roles, words, False)[0])
        if learn_tokens:
            wanted = logits.argmax(axis=1) == JOINS
            parse.joins[words.rows] = wanted & _may_join(words, marks, deps, iob)
        marks[parse.joins] = -1
        odds = logits[:, NEW_SENTENCE] - logits[:, GOES_ON]
        parse.starts[:], free = words.sentence_starts(marks, odds)
        whole = ~parse.joins[words.rows]
        cut_odds = numpy.where(free, odds, -numpy.inf)[whole]
        _add_trees(parse, model, roles, words.rows[whole], cut_odds, given, labels, temperature)
    _attach_the_rest(parse, words.rows)
    parse.labels[parse.heads == tokens] = labels.index(ROOT)
    is_kept = parse.heads == given
    parse.labels[is_kept], parse.scores[is_kept] = -1, numpy.nan
    return parse


def _marks_around_arcs(words: Words, marks: NDArray, given: NDArray) -> NDArray:
    """Each token's `SENT_START` as 1, -1 or 0, such that no given arc leaves its sentence."""
    marks, has_arc = marks.astype(numpy.int64), given >= 0
    if not has_arc.any():
        return marks
    # spaCy derives the marks from the arcs, so the marks mean nothing where arcs are missing.
    has_any = numpy.bincount(words.owners, has_arc)[words.owners] > 0
    marks[has_any & ~(has_arc & numpy.roll(has_arc, 1))] = 0
    tokens = has_arc.nonzero()[0]
    low, high = numpy.sort([tokens, given[tokens]], axis=0) + 1
    opened, closed = (numpy.bincount(ends, minlength=len(marks) + 1) for ends in (low, high))
    marks[(opened - closed).cumsum()[:-1] > 0] = -1
    return marks


def _may_join(words: Words, marks: NDArray, deps: NDArray, iob: NDArray) -> NDArray:
    """Whether merging each word with the one before it would leave all annotation whole."""
    rows = words.rows
    in_entity = (iob == IOB_INSIDE) | (iob == IOB_BEGIN)
    at_edge = (iob[rows] != IOB_INSIDE) & (in_entity[rows] | in_entity[rows - 1])
    # spaCy doesn't move span groups when it merges tokens, and a treebank's words are given.
    is_fixed = [any(doc.spans.values()) or TREEBANK in doc.user_data for doc in words.docs]
    is_free = (marks[rows] != 1) & (deps[rows] == 0) & (deps[rows - 1] == 0)
    return (words.gaps == NO_GAP) & is_free & ~at_edge & ~numpy.array(is_fixed)[words.owners[rows]]


def _add_trees(
    parse: Parse,
    model: Model,
    roles: Roles,
    rows: NDArray,
    odds: NDArray,
    given: NDArray,
    labels: list[str],
    temperature: float,
) -> None:
    """Add arcs to `parse`. `rows` has each word's token, and `odds` its odds of a new sentence."""
    places = numpy.full(len(given) + 1, -1)  # Each token's word. The last is for a head of -1.
    places[rows] = words = numpy.arange(len(rows))
    fixed = places[given[rows]]
    is_first = changes(parse.starts.cumsum()[rows])
    for left, right in pairwise((fixed == words).nonzero()[0].tolist()):
        if not is_first[left + 1 : right + 1].any():  # Two given roots need two sentences.
            is_first[left + 1 + odds[left + 1 : right + 1].argmax()] = True
    parts = _cut(is_first, odds)
    is_first[parts[:-1]] |= numpy.isfinite(odds[parts[:-1]])
    parse.starts[rows[is_first & ~changes(parse.starts.cumsum()[rows])]] = True

    heads, scores = find_trees(list(map(to_numpy, roles[:4])), rows, parts, fixed, temperature)
    logits: Any = to_numpy(score_relations(model, roles, rows, heads, False)[0])
    logits[:, labels.index(ROOT)] = -numpy.inf
    best = logits.argmax(axis=1)
    totals = numpy.exp((logits - logits[words, best, None]) / temperature).sum(axis=1)
    is_root = heads == words
    parse.scores[rows] = scores / numpy.where(is_root, 1, totals)
    parse.labels[rows[~is_root]] = best[~is_root]

    # Where a long sentence may not be cut, the roots of its later parts attach to the first's.
    roots = is_root.nonzero()[0]
    is_main = changes(is_first.cumsum()[roots])
    heads[roots] = numpy.maximum.accumulate(numpy.where(is_main, roots, 0))
    parse.scores[rows[roots[~is_main]]] = numpy.nan
    parse.heads[rows] = rows[heads]


def _cut(is_first: NDArray, odds: NDArray) -> NDArray:
    """The first word of each part to parse, and then the number of words."""
    bounds = numpy.append(is_first.nonzero()[0], len(is_first))
    cuts = []
    for i in (numpy.diff(bounds) > LONGEST_SENTENCE).nonzero()[0]:
        start = bounds[i]
        while bounds[i + 1] - start > LONGEST_SENTENCE:
            start += LONGEST_SENTENCE - odds[start + LONGEST_SENTENCE : start : -1].argmax()
            cuts.append(start)
    return numpy.sort(numpy.concatenate([bounds, numpy.array(cuts, int)]))


def _attach_the_rest(parse: Parse, rows: NDArray) -> None:
    """Attach whitespace to the word before it in its sentence, or else to the one after it."""
    rest = (parse.heads < 0).nonzero()[0]
    sentences = numpy.append(parse.starts.cumsum(), -1)
    heads = parse.starts.nonzero()[0][sentences[rest] - 1]  # For a sentence without words.
    words = numpy.append(rows[~parse.joins[rows]], -1)
    for shift in (0, -1):
        near = words[words[:-1].searchsorted(rest) + shift]
        heads = numpy.where(sentences[near] == sentences[rest], near, heads)
    parse.heads[rest] = heads
