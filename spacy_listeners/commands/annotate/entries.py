"""Annotating the entries of input files, and handing them to a writer."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.tokens import Doc

from ...heads.agreement import TOKEN_ATTRIBUTES
from ...io.corpus import Entry, to_record
from ...io.header import BadRow
from ...io.sentences import mark_given_sentences, without_annotation
from ...io.writer import Annotated, Writer
from ...pipeline.scores import ARC, DEP_SCORE, EXTENSION, LABEL, SCORE
from .annotator import Annotator, reason
from .columns import fields_of

BATCH_DOCUMENTS, BATCH_CHARACTERS = 1000, 100_000
KEPT_WORDS = 20_000
"""The vocabulary keeps about this many of the first words that it meets, and forgets later ones
after each batch. Making the common words anew each time would slow the tokenizer severalfold."""
ENTITIES = ["ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"]
OUTDATED_BY = {"doc.ents": ENTITIES, "token.ent_type": ENTITIES, "doc.sents": ["SENT_START"]}
"""For what a component assigns, the further token attributes that are then out of date."""

SCORES = {"ENT_IOB": (SCORE, LABEL), "DEP": (DEP_SCORE, ARC)}
"""The extensions that hold the scores of each token attribute."""


class Placed(NamedTuple):
    entry: Entry
    place: str
    """The entry's file and number, as in "texts.csv:7"."""
    text_column: str


class EntryAnnotator(Annotator):
    """With `keep_annotation`, an input `Doc` keeps the annotation that the pipeline doesn't set."""

    def __init__(self, pipeline: str, keep_annotation: bool = False, **options: Any) -> None:
        super().__init__(pipeline, **options)
        self.keep_annotation = keep_annotation
        self.outdated = _outdated_attributes(self.nlp)
        self.most_words = len(self.nlp.vocab) + KEPT_WORDS

    def write(self, entries: Iterable[Placed], writer: Writer) -> Iterator[dict[str, Any] | None]:
        """Annotate and write the entries. Yield `None` for each, or its reject record."""
        for batch in _batches(entries):
            encoded, outcomes = [], []
            is_full = len(self.nlp.vocab) >= self.most_words
            with self.nlp.memory_zone() if is_full else nullcontext():
                for placed, result in zip(batch, self._bisect(batch, self._prepare), strict=True):
                    if isinstance(result, Doc):
                        fields = fields_of(placed.entry, placed.text_column)
                        try:
                            encoded.append(writer.encode(Annotated(result, placed.place, fields)))
                        except (TypeError, ValueError, OverflowError) as error:
                            result = f"It cannot be stored in this format: {reason(error)}"
                    outcomes.append(_reject(placed, result) if isinstance(result, str) else None)
                writer.write(encoded)
            yield from outcomes

    def _prepare(self, placed: Placed) -> Doc:
        """A new `Doc` for an entry, with its other fields and an `id` in its `user_data`."""
        entry = placed.entry
        if not isinstance(entry, Doc):
            fields = dict(to_record(entry, placed.text_column))
            doc = self.nlp.make_doc(fields.pop(placed.text_column))
            doc.user_data.update(_storable(fields))
        elif self.keep_annotation:
            doc = Doc(self.nlp.vocab).from_bytes(entry.to_bytes())
            if self.outdated:  # Some components, such as a tagger, keep annotation that is set.
                unset: Any = 0 * doc.to_array(self.outdated)
                doc.from_array(self.outdated, unset)
            mark_given_sentences(doc)
        else:
            doc = without_annotation(entry, self.nlp.vocab)
        if isinstance(entry, Doc):
            _drop_scores(doc, self.outdated if self.keep_annotation else list(SCORES))
        if doc.user_data.get("id") is None:
            doc.user_data["id"] = placed.place
        return doc


def _drop_scores(doc: Doc, attributes: list[str]) -> None:
    """Forget a stored document's scores for the token attributes that were cleared."""
    names = {name for attribute in attributes for name in SCORES.get(attribute, ())}
    for key in list(doc.user_data):
        if isinstance(key, tuple) and key[:1] == (EXTENSION,) and key[1] in names:
            del doc.user_data[key]


def _batches(entries: Iterable[Placed]) -> Iterator[list[Placed]]:
    batch, size = [], 0
    for placed in entries:
        batch.append(placed)
        entry = placed.entry
        text = entry.get(placed.text_column) if isinstance(entry, dict) else entry
        size += 5 * len(text) if isinstance(text, Doc) else len(str(text))
        if len(batch) == BATCH_DOCUMENTS or size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _reject(placed: Placed, why: str) -> dict[str, Any]:
    entry = placed.entry
    given = entry.given if isinstance(entry, BadRow) else entry
    given = {"text": given.text} if isinstance(given, Doc) else given
    return {"place": placed.place, "reason": why, "input": given}


def _outdated_attributes(nlp: Language) -> list[Any]:
    """The token attributes that must be cleared for the pipeline's own annotation to hold."""
    found = set()
    for name in nlp.pipe_names:
        for assigned in nlp.get_pipe_meta(name).assigns:
            found.update(OUTDATED_BY.get(assigned, []))
            found.update([TOKEN_ATTRIBUTES[assigned]] if assigned in TOKEN_ATTRIBUTES else [])
    if "SENT_START" in found:  # A parse fixes the sentences, and would overrule a senter.
        found.update(["HEAD", "DEP"])
    return sorted(found)


def _storable(value: Any) -> Any:
    """The value with dates, decimals and integers past 64 bits as strings: msgpack has none."""
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, str | bytes | float | None) or (
        isinstance(value, int) and -(2**63) <= value < 2**64
    ):
        return value
    return str(value)
