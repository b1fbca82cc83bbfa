"""A batch of documents as one row of tokens: which of them get a tag, and where entities go."""

import unicodedata
from collections.abc import Sequence

import numpy
from numpy.typing import NDArray
from spacy.attrs import ENT_IOB, ENT_TYPE, IDX, IS_ALPHA, IS_PUNCT, LENGTH, ORTH, SENT_START
from spacy.tokens import Doc

from ...pipeline.scores import store_score
from .tag_set import Entities

IOB_INSIDE, IOB_OUTSIDE, IOB_BEGIN = 1, 2, 3
"""spaCy's values of `Token.ent_iob`. 0 is missing."""
_COLUMNS = [ENT_IOB, ENT_TYPE, IDX, LENGTH, ORTH, IS_ALPHA, IS_PUNCT, SENT_START]


class Tokens:
    """The tokens of one or more documents, numbered through all of them.

    A *word* is a token that shows on a page. Whitespace and invisible characters get no tag, since
    many tokenizers drop them. They are inside an entity that continues after them.
    """

    def __init__(self, docs: Sequence[Doc]) -> None:
        self._docs = docs
        self._table = numpy.concatenate([doc.to_array(_COLUMNS) for doc in docs])
        sizes = numpy.fromiter(map(len, docs), int, len(docs))
        self._bounds = numpy.r_[0, sizes.cumsum()]
        self._owners = numpy.arange(len(docs)).repeat(sizes)
        orths, is_alpha, is_punct, sent_starts = self._table[:, 4:].T

        # Only the few tokens that are neither letters nor punctuation are looked at, each once.
        others = ((is_alpha | is_punct) == 0).nonzero()[0]
        _, firsts, kinds = numpy.unique(orths[others], return_index=True, return_inverse=True)
        owners = self._owners[others[firsts]]
        places = zip(owners.tolist(), (others[firsts] - self._bounds[owners]).tolist(), strict=True)
        n_lines = numpy.zeros(len(orths), int)
        n_lines[others] = numpy.array([_lines_of_blank(docs[i][j].text) for i, j in places])[kinds]

        self.words: NDArray = (n_lines == 0).nonzero()[0]
        sentences = (self._owners + (sent_starts == 1).cumsum())[self.words]
        lines = (n_lines - 1).clip(0).cumsum()[self.words]
        self.breaks = (numpy.diff(sentences, prepend=-1) > 0) | (numpy.diff(lines, prepend=0) > 1)
        """`[words]`: whether a document, a sentence or a blank line starts before this word."""

    def add_entities(self, entities: Entities) -> None:
        """Set entities, which count in words, unless a token of theirs is taken or blocked.

        The rest of an entity that is overruled is no entity: the model never found it alone.
        """
        starts, ends = self.words[entities.firsts], self.words[entities.lasts] + 1
        annotation = self._table[:, :2].copy()
        is_taken = (annotation[:, 0] == IOB_INSIDE) | (annotation[:, 0] == IOB_BEGIN)
        n_taken = numpy.r_[0, is_taken.cumsum()]
        kept = (n_taken[starts] == n_taken[ends]).nonzero()[0]
        starts, ends, sizes = starts[kept], ends[kept], (ends - starts)[kept]

        label_ids = []
        offsets, lengths = self._table[:, 2], self._table[:, 3]
        columns = (self._owners[starts], offsets[starts], offsets[ends - 1] + lengths[ends - 1])
        columns += (entities.labels[kept], entities.scores[kept])
        for i, start, end, label, score in zip(*(each.tolist() for each in columns), strict=True):
            label_ids.append(self._docs[i].vocab.strings.add(label))
            store_score(self._docs[i], start, end, label, score)

        inside = (starts - sizes.cumsum() + sizes).repeat(sizes) + numpy.arange(sizes.sum())
        annotation[~is_taken] = IOB_OUTSIDE, 0
        annotation[inside, 0] = IOB_INSIDE
        annotation[starts, 0] = IOB_BEGIN
        annotation[inside, 1] = numpy.array(label_ids, "uint64").repeat(sizes)
        bounds = self._bounds.tolist()
        for doc, start, end in zip(self._docs, bounds, bounds[1:], strict=False):
            doc.from_array(_COLUMNS[:2], annotation[start:end])


def _lines_of_blank(text: str) -> int:
    """How many lines a token without visible characters touches, or 0 for any other token."""
    if all(unicodedata.category(char)[0] in "CMZ" or char == "\ufffd" for char in text):
        n_paragraphs = text.count("\u2029") + text.count("\f")  # Each counts as a blank line.
        return len(f"{text}.".splitlines()) + n_paragraphs
    return 0
