"""The pieces and windows that heads from other plugins were trained on.

Both plugins give zeros to a token that has no piece. These windowers do the same, by giving such a
token a row that no window fills. A row that several windows fill gets the mean of their outputs.
"""

from itertools import chain

import numpy

from .packing import Window
from .splitter import Ints
from .windows import Tokens, Windower, even_spans, expand_ranges


class PerTokenWindower(Windower):
    """spacy-curated-transformers: each token is split alone, and only the document has markers."""

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        text, starts, ends = tokens
        parts = [
            self.splitter.encode_token(text[start:end], start > previous)
            for start, end, previous in zip(starts, ends, [0, *ends], strict=False)
        ]
        counts = numpy.fromiter(map(len, parts), numpy.int64)
        ids = self.mark(numpy.fromiter(chain.from_iterable(parts), numpy.int64))
        rows = numpy.arange(counts.sum()) + (counts == 0).cumsum().repeat(counts)
        windows = []
        for start in range(0, len(ids) - 1, self.size - self.overlap):
            kept = numpy.arange(max(start, 1), min(start + self.size, len(ids) - 1))
            windows.append(Window(ids[start : start + self.size], kept - start, rows[kept - 1]))
        return windows, counts.clip(1)


class PerSpanWindower(Windower):
    """spacy-transformers: `size` and `overlap` count tokens, and each span is split as a text.

    A token has a row for each piece that touches it, in each span.
    """

    def check(self) -> None:
        self.check_overlap(self.size - 1)

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        text, starts, ends = tokens
        found = []
        stop = max(len(starts) - self.overlap, min(1, len(starts)))
        for first in range(0, stop, self.size - self.overlap):
            begin = starts[first]
            ids, offsets = self.splitter.encode_span(
                text[begin : ends[first : first + self.size][-1]]
            )
            pieces, owners = _touching(offsets + begin, starts, ends)
            # Where spacy-transformers would truncate a span, it becomes several windows.
            for start, end, low, high in even_spans(len(ids), self.limit, self.limit // 8):
                kept = slice(*pieces.searchsorted([low, high]))
                found.append((self.mark(ids[start:end]), pieces[kept] - start + 1, owners[kept]))
        owners = numpy.concatenate([starts[:0], *(owners for _, _, owners in found)])
        counts = numpy.bincount(owners, minlength=len(starts))
        rows = owners.argsort(kind="stable").argsort() + (counts == 0).cumsum()[owners]
        parts = numpy.split(rows, numpy.cumsum([len(owners) for _, _, owners in found]))
        windows = [Window(*each[:2], part) for each, part in zip(found, parts, strict=False)]
        return windows, counts.clip(1)


def _touching(offsets: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Pair each piece with each token that it touches, and return the two sides of the pairs.

    `offsets` is `[pieces, 2]`. A piece for a space alone goes to the token before it.
    """
    low, high = offsets.T
    stop = starts.searchsorted(high)
    first = numpy.minimum(ends.searchsorted(low, "right"), stop - 1)
    return expand_ranges(first, numpy.where(high > low, stop - first, 0))
