"""Finding each sentence's best tree. native/c/heads.c does the same, faster."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy
from numpy.typing import NDArray
from thinc.api import get_array_module

from ...native import heads as native
from ...native.extension import kernel_name
from ..dense import product

ARC_SCALE = 1 / 16
"""Scales `query @ key`. Unscaled, one optimizer step would move an arc's score by several units."""
BONUS = 1e6
"""Added to the score of an arc that is given, so that the best tree has it."""


def find_trees(
    roles: Sequence[NDArray], rows: NDArray, starts: NDArray, given: NDArray, temperature: float
) -> tuple[NDArray, NDArray]:
    """Each word's head, as a word's number, and the probability of that head.

    roles: The arguments of `arc_logits`, with a row for each token.
    rows: `[words]`, each word's token.
    starts: Each sentence's first word, and then the number of words.
    given: `[words]`, a head that the word has already, or -1.
    """
    if kernel_name():
        return native.find_trees(roles, rows, starts, given, ARC_SCALE, BONUS, temperature)
    heads, probabilities = numpy.empty(len(rows), numpy.int64), numpy.empty(len(rows), "float32")
    for start, end in pairwise(starts.tolist()):
        own, words = rows[start:end], numpy.arange(end - start)
        scores = arc_logits(*(each[own] for each in roles))
        scores = scores + BONUS * (given[start:end, None] == start + words)
        best = best_tree(scores)
        odds = numpy.exp(((scores - scores[words, best, None]) / temperature).clip(-80, 80))
        heads[start:end], probabilities[start:end] = start + best, 1 / odds.sum(axis=1)
    return heads, probabilities


def arc_logits(queries: Any, keys: Any, to_head: Any, to_dependent: Any) -> Any:
    """`[words, words]`: the score of each word, in the row, having each other as its head.

    queries, keys: `[words, width]`. An arc scores its dependent's query times its head's key.
    to_head, to_dependent: `[words, offsets]`. What the arc's dependent and its head each add for
        the offset from the one to the other.
    """
    words = get_array_module(queries).arange(len(queries))
    ids = offset_ids(words - words[:, None], to_head.shape[1])
    by_offset = to_head[words[:, None], ids] + to_dependent[words, ids]
    return product(queries, keys.T) * ARC_SCALE + by_offset


def offset_ids(offsets: Any, n_ids: int) -> Any:
    """Each offset's row in a table that has 0 in its middle, and far offsets at its ends."""
    return (offsets + n_ids // 2).clip(0, n_ids - 1)


def best_tree(scores: NDArray) -> NDArray:
    """The heads of the best tree with one root. `scores[i, j]` is for j as the head of i.

    A word that is its own head is the root. This is Chu-Liu-Edmonds. A *group* is a word, or a
    cycle of groups. Each group in turn chooses its best arc from outside, and a cycle that this
    closes becomes a new group. Only the last group, which holds all words, chooses a root. Then,
    from the largest group down, each chosen arc overrules those of the groups that it enters.
    """
    words = numpy.arange(len(scores))
    top = words.copy()  # The largest group that holds each word.
    # For each group and each head: the best arc's score, and the word at which that arc ends.
    # A group's column for one of its own words is the score of that word as the root.
    rows, targets = list(scores), [numpy.full(len(words), word) for word in words]
    chosen: list[int] = []
    parents: dict[int, int] = {}
    while (outside := (top != (group := len(chosen))).nonzero()[0]).size:
        chosen.append(outside[rows[group][outside].argmax()])
        cycle = [group]
        while (above := top[chosen[cycle[-1]]]) < group:
            cycle.append(above)
        if above == group:
            gains = numpy.stack([rows[member] - rows[member][chosen[member]] for member in cycle])
            holds = top == numpy.array(cycle)[:, None]
            best = numpy.where(holds.any(axis=0), holds.argmax(axis=0), gains.argmax(axis=0))
            top[holds.any(axis=0)] = len(rows)
            parents.update(dict.fromkeys(cycle, len(rows)))
            rows.append(gains[best, words])
            targets.append(numpy.stack([targets[member] for member in cycle])[best, words])
    chosen.append(rows[-1].argmax())

    heads, overruled = words.copy(), set()
    for group in reversed(range(len(rows))):
        if group not in overruled:
            inner = targets[group][chosen[group]]
            heads[inner] = chosen[group]
            while inner != group:
                overruled.add(inner)
                inner = parents[inner]
    return heads
