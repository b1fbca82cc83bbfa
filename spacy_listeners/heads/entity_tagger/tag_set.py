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
    """If not, the inner prefix may start an entity too, so that every sequence is valid."""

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
    "IOB2": Scheme("B", "I", "I", "B"),
    "IOB": Scheme("B", "I", "I", "B", strict=False),
    "IO": Scheme("I", "I", "I", "I", strict=False),
}


def get_scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ListenersError(f"`scheme` is {name!r}. Write one of: {', '.join(SCHEMES)}.")
    return SCHEMES[name]


class Entity(NamedTuple):
    """The rows `first` to `last`, both included."""

    first: int
    last: int
    label: str
    score: float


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
        self._labels = [tag[2:] for tag in tags]
        prefixes, labels = numpy.array([tag[0] for tag in tags]), numpy.array(self._labels)
        self._joins = (
            numpy.isin(prefixes, [scheme.first, scheme.inner])[:, None]
            & numpy.isin(prefixes, [scheme.inner, scheme.last])
            & (labels[:, None] == labels)
        )
        """`[a, b]`: whether the tag `b` continues the entity of the tag `a`."""
        self._enders = numpy.isin(prefixes, [OUTSIDE, scheme.last, scheme.only]).nonzero()[0]
        may_start = numpy.isin(prefixes, [OUTSIDE, scheme.first, scheme.only]) | (not scheme.strict)
        # A tag has at most three ways in, so the search is linear in the number of tags. Two
        # columns after the tags' own stand for "any tag that may end an entity" and "no way".
        self._ended, no_way = len(tags), len(tags) + 1
        self._ways_in = numpy.full((len(tags), 3), no_way)
        self._ways_in[may_start, 2] = self._ended
        for tag, joins in enumerate(self._joins.T):
            self._ways_in[tag, : joins.sum()] = joins.nonzero()[0]

    def decode(self, probabilities: NDArray, breaks: NDArray) -> list[Entity]:
        """The entities of the likeliest valid tags.

        probabilities: `[rows, tags]`, for any number of documents.
        breaks: `[rows]`, true where no entity may continue from the row before, as in the first.

        An entity's score is the probability that its tokens have these tags and that the next
        token doesn't continue it.
        """
        tags = self._search(probabilities, breaks)
        inside = tags != self._outside
        joined = self._joins[numpy.roll(tags, 1), tags] & ~breaks
        firsts = (inside & ~joined).nonzero()[0]
        lasts = (inside & ~numpy.roll(joined, -1)).nonzero()[0]
        chosen = numpy.where(inside, probabilities[numpy.arange(len(tags)), tags], 1)
        nexts = (lasts + 1) % max(1, len(tags))
        goes_on = (probabilities[nexts] * self._joins[tags[lasts]]).sum(axis=1) * ~breaks[nexts]
        scores = numpy.multiply.reduceat(chosen, firsts) * (1 - goes_on).clip(0, 1)
        labels = [self._labels[tag] for tag in tags[firsts]]
        return list(map(Entity, firsts.tolist(), lasts.tolist(), labels, scores.tolist()))

    def _search(self, probabilities: NDArray, breaks: NDArray) -> NDArray:
        """The Viterbi algorithm, on all runs of doubtful rows at once. Gives a tag for each row."""
        tags = numpy.full(len(probabilities), self._outside)
        rows = (probabilities[:, self._outside] <= SURELY_OUTSIDE).nonzero()[0]
        starts = (breaks[rows] | (numpy.diff(rows, prepend=-2) > 1)).nonzero()[0]
        lengths = numpy.diff(starts, append=len(rows))
        # steps[i] has the place in `rows` of the i-th row of each run that is long enough.
        order = numpy.argsort(-lengths)
        starts, counts = starts[order], len(starts) - numpy.bincount(lengths).cumsum()[:-1]
        steps = [starts[:count] + i for i, count in enumerate(counts)]

        # totals[row, tag] is the log-probability of the best path in the run that ends so.
        n_tags = len(self.index)
        totals = numpy.full((len(rows), n_tags + 2), -numpy.inf)
        totals[:, :n_tags] = numpy.log(probabilities[rows].clip(1e-30))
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
        tags[rows] = path
        return tags
