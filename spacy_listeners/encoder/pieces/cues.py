"""Cues: what a tokenizer may drop of a word, which is its capitals and the whitespace before it.

Each cue is one bit of a piece's id, above `FIRST_BIT`. An encoder that takes cues has a vector for
each, which it adds to the piece's embedding. Saved encoders depend on the order of these bits.
"""

from functools import lru_cache

import numpy

from .splitter import Ints

N_CUES, FIRST_BIT = 5, 32
"""native.h repeats these two numbers."""
PIECE_MASK = (1 << FIRST_BIT) - 1


def cues_of(text: str, starts: Ints, ends: Ints) -> Ints:
    """The bits of each token, `[tokens]`, from its character offsets. Whitespace has none."""
    bits, previous = [], 0
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if text[start:end].isspace():
            bits.append(0)
        else:
            gap = text[previous:start] if previous else " "
            bits.append(_bits(gap, text[start : min(end, start + 2)]))
            previous = end
    return numpy.array(bits, numpy.int64) << FIRST_BIT


@lru_cache(maxsize=2**14)
def _bits(gap: str, letters: str) -> int:
    n_breaks = len(f"{gap}.".splitlines()) - 1
    cues = letters[0].isupper(), letters[1:].isupper(), not gap, n_breaks > 0, n_breaks > 1
    return sum(cue << i for i, cue in enumerate(cues))
