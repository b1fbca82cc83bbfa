"""A batch of documents as one row of tokens: which of them get a tag, and where entities go."""

import unicodedata
from collections.abc import Sequence

import numpy
from numpy.typing import NDArray
from spacy import attrs
from spacy.tokens import Doc

from ...pipeline.scores import store_score
from ..words import BLANK_LINE, IOB_BEGIN, IOB_INSIDE, IOB_OUTSIDE, SPACE, Words, changes
from .tag_set import Entities

_ENTITY = [attrs.ENT_IOB, attrs.ENT_TYPE, attrs.ENT_KB_ID]
_PLACE = [attrs.IDX, attrs.LENGTH]
_KIND = [attrs.ORTH, attrs.IS_ALPHA, attrs.IS_PUNCT, attrs.SENT_START]


class EntityTokens:
    """The tokens of some documents, numbered through all of them.

    Whitespace and invisible characters get no tag, since many tokenizers drop them. They are inside
    an entity that continues after them.
    """

    def __init__(self, docs: Sequence[Doc]) -> None:
        self._words = words = Words(docs, *_ENTITY, *_PLACE, *_KIND)
        iob, *_, orths, is_alpha, is_punct, sent_starts = words.columns

        # Only a word that is neither letters nor punctuation can be invisible. Check each once.
        others = words.rows[(is_alpha | is_punct)[words.rows] == 0]
        _, firsts, kinds = numpy.unique(orths[others], return_index=True, return_inverse=True)
        places = zip(words.owners[others[firsts]].tolist(), others[firsts].tolist(), strict=True)
        texts = (docs[i][row - words.bounds[i]].text for i, row in places)
        shows = numpy.ones(len(orths), bool)
        shows[others] = numpy.fromiter(map(_shows, texts), bool)[kinds]

        self.tagged: NDArray = words.rows[shows[words.rows]]
        """The tokens that get a tag."""
        self.is_taken = (iob == IOB_INSIDE) | (iob == IOB_BEGIN)
        """For each token, whether it is blocked or in an entity already."""
        # An invisible token that is taken separates its neighbours, as a sentence start does.
        is_hidden = self.is_taken.copy()
        is_hidden[self.tagged] = False
        stretches = (words.owners + ((sent_starts == 1) | is_hidden).cumsum())[self.tagged]
        lines = (words.gaps - SPACE).clip(0).cumsum()[shows[words.rows]]
        self.new_lines = changes(lines)
        """For each tagged token, whether it starts a line."""
        self.breaks = changes(stretches) | (numpy.diff(lines, prepend=0) >= BLANK_LINE - SPACE)
        """For each tagged token, whether it starts a sentence or follows a blank line."""

    def add_entities(self, entities: Entities) -> None:
        """Set entities and their scores. The entities' rows are positions in `tagged`."""
        words = self._words
        iob, labels, links, offsets, lengths, *_ = words.columns
        starts, ends = self.tagged[entities.firsts], self.tagged[entities.lasts] + 1
        sizes = ends - starts

        label_ids = []
        columns = [words.owners[starts], offsets[starts], offsets[ends - 1] + lengths[ends - 1]]
        columns += [entities.labels, entities.scores]
        for i, start, end, label, score in zip(*(each.tolist() for each in columns), strict=True):
            label_ids.append(words.docs[i].vocab.strings.add(label))
            store_score(words.docs[i], start, end, label, score)

        inside = (ends - sizes.cumsum()).repeat(sizes) + numpy.arange(sizes.sum())
        table = numpy.stack([iob, labels, links], axis=1)
        table[~self.is_taken] = IOB_OUTSIDE, 0, 0
        table[inside, 0] = IOB_INSIDE
        table[starts, 0] = IOB_BEGIN
        table[inside, 1] = numpy.array(label_ids, "uint64").repeat(sizes)
        for doc, own in words.by_document(table):
            doc.from_array(_ENTITY, own)


def _shows(text: str) -> bool:
    """Whether a token has more than controls, combining marks and replacement characters."""
    return any(unicodedata.category(char)[0] not in "CMZ" and char != "\ufffd" for char in text)
