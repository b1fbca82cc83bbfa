"""Teaching a head the labels that its new corpus lacks, from its own earlier output.

Where a corpus marks only products, every person in it is "outside any entity". A head that learned
that would forget people.
"""

from collections.abc import Iterator
from functools import cached_property

import spacy
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example

from ..listeners.component import shared_encoders

Found = list[tuple[int, int, str]]
"""Spans by their first token, their end and their label."""


class Rehearsal:
    """An augmenter that adds what the heads of the saved pipeline `source` find, for `labels`."""

    def __init__(self, source: str, labels: dict[str, list[str]]) -> None:
        self.source = source
        self.labels = labels
        self._found: dict[tuple[str, int], Found] = {}

    @cached_property
    def teacher(self) -> Language:
        return spacy.load(self.source)

    def __call__(self, nlp: Language, example: Example) -> Iterator[Example]:
        gold = example.reference
        for name in self.labels:
            key = self.teacher.get_pipe(name).cfg.get("spans_key")  # type: ignore[attr-defined]
            if key in gold.spans:
                known = {(span.start, span.end, span.label_) for span in gold.spans[key]}
                new = (each for each in self._find(name, key, gold) if each not in known)
                gold.spans[key].extend([Span(gold, *each) for each in new])
            elif key is None and gold.has_annotation("ENT_IOB"):
                spans = (Span(gold, *each) for each in self._find(name, key, gold))
                free = [span for span in spans if all(token.ent_iob_ == "O" for token in span)]
                gold.set_ents(free, default="unmodified")
        yield example

    def _find(self, name: str, key: str | None, gold: Doc) -> Found:
        """What one head finds in the gold tokens. A development set asks at every evaluation."""
        words, spaces = [t.text for t in gold], [bool(t.whitespace_) for t in gold]
        if (place := (name, hash((*words, *spaces)))) not in self._found:
            doc = Doc(self.teacher.vocab, words, spaces)
            for each in (*shared_encoders(self.teacher), name):
                doc = self.teacher.get_pipe(each)(doc)
            spans = doc.ents if key is None else doc.spans.get(key, ())
            wanted = (span for span in spans if span.label_ in self.labels[name])
            self._found[place] = [(span.start, span.end, span.label_) for span in wanted]
        return self._found[place]
