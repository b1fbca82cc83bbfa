"""Changing the whitespace between the tokens of an annotated `Doc`."""

from typing import Any

import numpy
from spacy.tokens import Doc, Span

from .multiword import EXTENSION, multiword_tokens, set_words

ARC_AND_ENTITY = ["HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"]
ATTRIBUTES: Any = [*ARC_AND_ENTITY, "TAG", "POS", "MORPH", "LEMMA"]
INSIDE, OUTSIDE = 1, 2
"""spaCy's values of `ENT_IOB`."""


def with_gaps(doc: Doc, gaps: dict[int, str]) -> Doc:
    """A copy of the document in which `gaps[i]` is all the whitespace after token `i`.

    spaCy keeps one space with a token, and any other whitespace as a token of its own. Such a token
    hangs on the word before it, and belongs to an entity that goes on after it.
    """
    texts: list[str] = []
    spaces, kept, places, added = [], [], [], []
    is_replaced = False
    for token in doc:
        if not (is_replaced and token.is_space):
            is_replaced, gap = token.i in gaps, gaps.get(token.i, token.whitespace_)
            kept.append(token.i)
            place = len(texts)
            texts.append(token.text)
            spaces.append(gap.startswith(" "))
            if rest := gap.removeprefix(" "):
                added.append(len(texts))
                texts.append(rest)
                spaces.append(False)
        places.append(place)

    old, moved = doc.to_array(ATTRIBUTES).view("int64"), numpy.array(places)
    old[:, 0] = moved[numpy.arange(len(doc)) + old[:, 0]] - moved
    rows = numpy.zeros((len(texts) + 1, len(ATTRIBUTES)), "int64")  # The last stands for the end.
    rows[moved[kept]] = old[kept]
    for i in added:
        _, dep, start, entity = rows[i - 1, :4]
        if dep:
            # spaCy's scorer ignores "punct". With "dep", each gold line break would be a miss.
            label = "punct" if "\n" in texts[i] else "dep"
            rows[i, 0], rows.view("uint64")[i, 1] = -1, doc.vocab.strings.add(label)
        rows[i, 2:4] = -bool(start), OUTSIDE * bool(entity)
        if rows[i + 1, 3] == INSIDE:
            rows[i, 3:7] = rows[i + 1, 3:7]

    new = Doc(doc.vocab, texts, spaces)
    new.from_array(ATTRIBUTES, rows[:-1].view("uint64"))  # type: ignore[arg-type]
    for key, group in doc.spans.items():
        new.spans[key] = [
            Span(new, places[span.start], places[span.end - 1] + 1, span.label, kb_id=span.kb_id)
            for span in group
        ]
    new.has_unknown_spaces = doc.has_unknown_spaces
    new.user_data = {
        key: value
        for key, value in doc.user_data.items()
        if not (isinstance(key, tuple) and key[0] == EXTENSION)
    }
    for i, words in multiword_tokens(doc).items():
        set_words(new[places[i]], words)
    return new
