"""Converting between entities and a tag for each token, such as `B-PERSON`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from ...errors import ListenersError

OUTSIDE = "O"
SURELY_OUTSIDE = 0.999
"""A token whose probability of `O` is above this gets `O`, so only short runs are searched."""


class Scheme(NamedTuple):
    """The prefix of an entity's first, inner and last token, and that of its only token."""

    first: str
    inner: str
    last: str
    only: str
    strict: bool = True
    """Whether tags must come in a valid order. If false, each token keeps its own best tag."""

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
        if wrong or OUTSIDE not in tags:
            raise ListenersError(
                f"The tags {wrong or list(tags)} don't fit the scheme {scheme_name}. List "
                f"{OUTSIDE}, and labels with the prefixes {', '.join(starts)}."
            )
        self.index = {tag: i for i, tag in enumerate(tags)}
        self._outside = self.index[OUTSIDE]
        self._labels = labels = numpy.array([tag[2:] for tag in tags], object)
        prefixes = numpy.array([tag[0] for tag in tags])
        self._also_outside = (labels == OUTSIDE) & (not scheme.strict)
        """Some imported models have tags such as `B-O`, which mean the same as `O`."""
        self._label_ids = numpy.unique(labels, return_inverse=True)[1]
        self._is_open = numpy.isin(prefixes, [scheme.first, scheme.inner])
        self._continues = numpy.isin(prefixes, [scheme.inner, scheme.last])
        is_lenient = not scheme.strict
        self._may_end = numpy.isin(prefixes, [OUTSIDE, scheme.last, scheme.only]) | is_lenient
        self._may_start = numpy.isin(prefixes, [OUTSIDE, scheme.first, scheme.only]) | is_lenient

        # A tag that may start an entity may follow any tag that may end one. Each other tag must
        # follow one of two tags of its own label. So a step costs time linear in the tags.
        def relatives(*kinds: str) -> NDArray:
            """`[tags, 2]`: each tag's label with these prefixes, or else one past the last tag."""
            pair = kinds[0], kinds[1] if kinds[1] != kinds[0] else None
            return numpy.array(
                [[self.index.get(f"{p}-{x}", len(tags)) for p in pair] for x in labels]
            )

        self._ways_in = relatives(scheme.first, scheme.inner)
        self._ways_out = relatives(scheme.inner, scheme.last)

    def joins(self, before: NDArray, tags: NDArray) -> NDArray:
        """Whether each tag continues the entity of the tag before it. The arrays broadcast."""
        is_same = self._label_ids[before] == self._label_ids[tags]
        return self._is_open[before] & self._continues[tags] & is_same

    def _may_follow(self, before: NDArray, tags: NDArray) -> NDArray:
        return self.joins(before, tags) | (self._may_end[before] & self._may_start[tags])

    def leave_out(self, probabilities: NDArray, is_taken: NDArray, breaks: NDArray) -> None:
        """Make `O` certain for the rows that are taken, by changing `probabilities` in place.

        The same goes for rows whose best tags only continue a taken row, up to a break. Otherwise
        the "Later" of "Apple Pay Later" would become an entity if "Apple Pay" is taken.
        """
        if is_taken.any():
            best, rows = probabilities.argmax(axis=1), numpy.arange(len(is_taken))
            continues = self.joins(numpy.roll(best, 1), best) & ~breaks & ~is_taken
            is_left_out = is_taken[numpy.maximum.accumulate(numpy.where(continues, 0, rows))]
            probabilities[is_left_out] = numpy.arange(len(self.index)) == self._outside

    def decode(self, probabilities: NDArray, breaks: NDArray) -> Entities:
        """The entities of the likeliest valid tags.

        probabilities: `[rows, tags]`, for any number of documents.
        breaks: `[rows]`, true where no entity may continue from the row before, as in the first.

        An entity's score is the probability that its tokens have these tags and that the next
        token doesn't continue it, given that the sequence of tags is valid.
        """
        if self._also_outside.any():
            shares = probabilities[:, self._also_outside].sum(axis=1)
            probabilities = probabilities * ~self._also_outside
            probabilities[:, self._outside] += shares
        rows = (probabilities[:, self._outside] <= SURELY_OUTSIDE).nonzero()[0]
        is_first = breaks[rows] | (numpy.diff(rows, prepend=-2) > 1)
        tags = numpy.full(len(probabilities), self._outside)
        tags[rows] = self._viterbi(probabilities[rows], is_first)
        inside = tags != self._outside
        joined = self.joins(numpy.roll(tags, 1), tags) & ~breaks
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
        own, every = probabilities.astype("float64").clip(1e-30), numpy.arange(len(self.index))
        # before[row, tag] weighs all paths that reach the tag, and onward[row, tag] all paths on.
        before, onward = numpy.empty_like(own), own.copy()
        before[is_first] = self._may_start
        is_last = numpy.roll(is_first, -1)
        onward[is_last] *= self._may_end
        steps = _steps(is_first)[1:]
        for step in steps:
            paths = before[step - 1] * own[step - 1]
            ended = paths[:, self._may_end].sum(axis=1, keepdims=True)
            still_open = _pick(paths, self._ways_in, 0).sum(axis=2)
            before[step] = _shares(numpy.where(self._may_start, ended, still_open))
        for step in reversed(steps):
            anew = onward[step][:, self._may_start].sum(axis=1, keepdims=True)
            going_on = _pick(onward[step] * ~self._may_start, self._ways_out, 0).sum(axis=2)
            onward[step - 1] *= _shares(anew * self._may_end + going_on * self._is_open)
        given_last = _shares(onward * self._may_follow(numpy.roll(tags, 1)[:, None], every))
        chances = numpy.where(joined[:, None], given_last, _shares(before * onward))
        goes_on = (numpy.roll(given_last, -1, axis=0) * self.joins(tags[:, None], every)).sum(
            axis=1
        )
        return chances[numpy.arange(len(tags)), tags], goes_on * ~is_last

    def _viterbi(self, probabilities: NDArray, is_first: NDArray) -> NDArray:
        """The likeliest valid tags, for all runs of rows at once. `is_first` marks their starts."""
        steps = _steps(is_first)
        # totals[row, tag] is the log-probability of the run's best path up to that row and tag.
        totals = numpy.log(probabilities.astype("float64").clip(1e-30))
        totals[is_first] += numpy.where(self._may_start, 0, -numpy.inf)
        for step in steps[1:]:
            ended = totals[step - 1][:, self._may_end].max(axis=1, keepdims=True)
            still_open = _pick(totals[step - 1], self._ways_in, -numpy.inf).max(axis=2)
            totals[step] += numpy.where(self._may_start, ended, still_open)

        # Walk back from each run's best last tag, through the best tags that may come before.
        path = numpy.where(self._may_end, totals, -numpy.inf).argmax(axis=1)
        for step in reversed(steps[1:]):
            fits = self._may_follow(numpy.arange(len(self.index)), path[step, None])
            path[step - 1] = numpy.where(fits, totals[step - 1], -numpy.inf).argmax(axis=1)
        return path


def _pick(rows: NDArray, columns: NDArray, missing: float) -> NDArray:
    """`rows[:, columns]`, in which the column past the last one has the value `missing`."""
    return numpy.hstack([rows, numpy.full((len(rows), 1), missing)])[:, columns]


def _steps(is_first: NDArray) -> list[NDArray]:
    """The i-th array has the i-th row of each run that is long enough, the longest runs first."""
    starts = is_first.nonzero()[0]
    lengths = numpy.diff(starts, append=len(is_first))
    order = numpy.argsort(-lengths)
    starts, counts = starts[order], len(starts) - numpy.bincount(lengths).cumsum()[:-1]
    return [starts[:count] + i for i, count in enumerate(counts)]


def _shares(weights: NDArray) -> NDArray:
    """Scale each row to sum to 1."""
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
