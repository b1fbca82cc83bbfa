"""Between entities and a tag for each token, such as `B-PERSON`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from ...errors import ListenersError

OUTSIDE = "O"
SURELY_OUTSIDE = 0.999
"""A token whose probability of `O` is above this is `O`. That leaves only short runs to search."""


class Scheme(NamedTuple):
    """The prefix of an entity's first, inner and last token, and that of its only token."""

    first: str
    inner: str
    last: str
    only: str
    strict: bool = True
    """If not, any tag may start or end an entity, so that each token keeps its own best tag."""

    def tags_for(self, label: str, length: int) -> list[str]:
        """The tags of an entity of `length` tokens."""
        prefixes = self.only if length == 1 else self.first + self.inner * (length - 2) + self.last
        return [f"{prefix}-{label}" for prefix in prefixes]

    @property
    def prefixes(self) -> list[str]:
        return list(dict.fromkeys((self.first, self.inner, self.last, self.only)))


SCHEMES = {
    "BILOU": Scheme("B", "I", "L", "U"),
    "BIOES": Scheme("B", "I", "E", "S"),
    "BILOU-lenient": Scheme("B", "I", "L", "U", strict=False),
    "BIOES-lenient": Scheme("B", "I", "E", "S", strict=False),
    "IOB2": Scheme("B", "I", "I", "B"),
    "IOB": Scheme("B", "I", "I", "B", strict=False),
    "IO": Scheme("I", "I", "I", "I", strict=False),
}


def get_scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ListenersError(f"`scheme` is {name!r}. Write one of: {', '.join(SCHEMES)}.")
    return SCHEMES[name]


class Entities(NamedTuple):
    """Each field is `[entities]`. An entity has the rows from its first to its last, inclusive."""

    firsts: NDArray
    lasts: NDArray
    labels: NDArray
    scores: NDArray


class TagSet:
    """The tags in the order of a model's outputs, and which of them may follow which."""

    def __init__(self, tags: Sequence[str], scheme_name: str) -> None:
        scheme = get_scheme(scheme_name)
        starts = tuple(f"{prefix}-" for prefix in scheme.prefixes)
        wrong = [tag for tag in tags if tag != OUTSIDE and not (tag[2:] and tag.startswith(starts))]
        if wrong or OUTSIDE not in tags or len(set(tags)) < len(tags):
            raise ListenersError(
                f"The tags {wrong or list(tags)} don't fit the scheme {scheme_name}. List each tag "
                f"once: {OUTSIDE}, and labels with the prefixes {', '.join(starts)}."
            )
        self.index = {tag: i for i, tag in enumerate(tags)}
        self._outside = self.index[OUTSIDE]
        self._labels = labels = numpy.array([tag[2:] for tag in tags], object)
        prefixes = numpy.array([tag[0] for tag in tags])
        self._joins = (
            numpy.isin(prefixes, [scheme.first, scheme.inner])[:, None]
            & numpy.isin(prefixes, [scheme.inner, scheme.last])
            & (labels[:, None] == labels)
        )
        """`[a, b]`: whether the tag `b` continues the entity of the tag `a`."""
        may_end = numpy.isin(prefixes, [OUTSIDE, scheme.last, scheme.only]) | (not scheme.strict)
        may_start = numpy.isin(prefixes, [OUTSIDE, scheme.first, scheme.only]) | (not scheme.strict)
        self._may_follow = self._joins | (may_end[:, None] & may_start)
        self._enders = may_end.nonzero()[0]
        # A tag has at most three ways in, so the search is linear in the number of tags. Two
        # columns after the tags' own stand for "any tag that may end an entity" and "no way".
        self._ended, no_way = len(tags), len(tags) + 1
        self._ways_in = numpy.full((len(tags), 3), no_way)
        self._ways_in[may_start, 2] = self._ended
        for tag, joins in enumerate(self._joins.T):
            self._ways_in[tag, : joins.sum()] = joins.nonzero()[0]

    def decode(self, probabilities: NDArray, breaks: NDArray) -> Entities:
        """The entities of the likeliest valid tags.

        probabilities: `[rows, tags]`, for any number of documents.
        breaks: `[rows]`, true where no entity may continue from the row before, as in the first.

        An entity's score is the probability that its tokens have these tags and that the next
        token doesn't continue it, given that the sequence of tags is valid.
        """
        rows = (probabilities[:, self._outside] <= SURELY_OUTSIDE).nonzero()[0]
        is_first = breaks[rows] | (numpy.diff(rows, prepend=-2) > 1)
        tags = numpy.full(len(probabilities), self._outside)
        tags[rows] = self._search(probabilities[rows], is_first)
        inside = tags != self._outside
        joined = self._joins[numpy.roll(tags, 1), tags] & ~breaks
        firsts = (inside & ~joined).nonzero()[0]
        lasts = (inside & ~numpy.roll(joined, -1)).nonzero()[0]
        chosen, goes_on = numpy.ones(len(tags)), numpy.zeros(len(tags))
        chosen[rows], goes_on[rows] = self._chances(
            probabilities[rows], is_first, tags[rows], joined[rows]
        )
        chosen[~inside] = 1
        scores = numpy.multiply.reduceat(chosen, firsts) * (1 - goes_on[lasts]).clip(0, 1)
        return Entities(firsts, lasts, self._labels[tags[firsts]], scores)

    def _chances(
        self, probabilities: NDArray, is_first: NDArray, tags: NDArray, joined: NDArray
    ) -> tuple[NDArray, NDArray]:
        """For runs of rows: the chance of each row's tag, and that the next row continues it.

        Only valid sequences count (the forward-backward algorithm). A row that is `joined` to the
        one before it takes that row's tag as given.
        """
        own, follows = probabilities.astype("float64").clip(1e-30), self._may_follow * 1.0
        # before[row, tag] weighs all ways to come to the tag, and onward[row, tag] all ways on.
        before, onward = numpy.empty_like(own), own.copy()
        before[is_first] = follows[self._outside]
        is_last = numpy.roll(is_first, -1)
        onward[is_last] *= follows[:, self._outside]
        steps = _steps(is_first)[1:]
        for step in steps:
            before[step] = _shares((before[step - 1] * own[step - 1]) @ follows)
        for step in reversed(steps):
            onward[step - 1] *= _shares(onward[step] @ follows.T)
        given_last = _shares(onward * follows[numpy.roll(tags, 1)])
        chances = numpy.where(joined[:, None], given_last, _shares(before * onward))
        goes_on = (numpy.roll(given_last, -1, axis=0) * self._joins[tags]).sum(axis=1)
        return chances[numpy.arange(len(tags)), tags], goes_on * ~is_last

    def _search(self, probabilities: NDArray, is_first: NDArray) -> NDArray:
        """A tag for each row of some runs. Most runs need no more than each row's best tag."""
        best = probabilities.argmax(axis=1)
        before = numpy.where(is_first, self._outside, numpy.roll(best, 1))
        is_open = numpy.roll(is_first, -1) & ~self._may_follow[best, self._outside]
        runs = is_first.cumsum()
        if (is_invalid := is_open | ~self._may_follow[before, best]).any():
            again = numpy.bincount(runs, is_invalid)[runs] > 0
            best[again] = self._viterbi(probabilities[again], is_first[again])
        return best

    def _viterbi(self, probabilities: NDArray, is_first: NDArray) -> NDArray:
        """The likeliest valid tags, for all runs of rows at once. `is_first` marks their starts."""
        steps = _steps(is_first)
        # totals[row, tag] is the log-probability of the best path in the run that ends so.
        n_tags = len(self.index)
        totals = numpy.full((len(is_first), n_tags + 2), -numpy.inf)
        totals[:, :n_tags] = numpy.log(probabilities.clip(1e-30))
        before = numpy.full((1, n_tags + 2), -numpy.inf)
        before[:, self._ended] = 0
        for step in steps:
            now = totals[step]
            now[:, :n_tags] += before[: len(step), self._ways_in].max(axis=2)
            now[:, self._ended] = now[:, self._enders].max(axis=1)
            totals[step] = before = now

        # Walk back. Each row has its best ending tag, unless the next row's tag continues another.
        path = self._enders[totals[:, self._enders].argmax(axis=1)]
        for step in reversed(steps[1:]):
            ways = self._ways_in[path[step]]
            best = ways[numpy.arange(len(step)), totals[step[:, None] - 1, ways].argmax(axis=1)]
            path[step - 1] = numpy.where(best == self._ended, path[step - 1], best)
        return path


def _steps(is_first: NDArray) -> list[NDArray]:
    """The i-th array has the i-th row of each run that is long enough, the longest runs first."""
    starts = is_first.nonzero()[0]
    lengths = numpy.diff(starts, append=len(is_first))
    order = numpy.argsort(-lengths)
    starts, counts = starts[order], len(starts) - numpy.bincount(lengths).cumsum()[:-1]
    return [starts[:count] + i for i, count in enumerate(counts)]


def _shares(weights: NDArray) -> NDArray:
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
