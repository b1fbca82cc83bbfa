"""The gold documents of labelled files, in which what nobody annotated is missing.

Converters and file formats cannot always say "missing". They write a placeholder, mark every token
as outside an entity, or list only the true labels. A head would learn all that as the truth.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.strings import get_string_id
from spacy.tokens import Doc

from ..compat.doc_bin import slice_doc_bin
from ..errors import ListenersError
from ..listeners.updates import SPAN_KEYS
from .corpus import read_entries
from .doc_bin import read_doc_bin
from .finding import find_sources
from .kinds import InputFile
from .options import DEFAULTS, ReadOptions
from .records import NO_CATEGORY, read_records

PLACEHOLDERS = {get_string_id("-"), get_string_id("_")}
EVERY = slice(None)
Show = Callable[[str], None] | None
"""A function that prints how a file was read."""


def read_gold(
    path: Path, nlp: Language, options: ReadOptions = DEFAULTS, show: Show = None
) -> Iterator[tuple[Path, Iterator[Doc]]]:
    """Each labelled file at `path`, of any kind, with its gold documents in `nlp`'s vocabulary."""
    return GoldReader(show).read_all(find_sources(path, options, labelled=True), nlp)


def stream_gold(
    path: Path, nlp: Language, options: ReadOptions = DEFAULTS, show: Show = None
) -> Iterator[tuple[str, Doc]]:
    """Each gold document at `path`, with its place, such as "a.csv, line 7". None is kept."""
    reader, sources = GoldReader(show), find_sources(path, options, labelled=True)
    surveys = [reader._survey(each, (doc for _, doc in _parse(each, nlp))) for each in sources]
    for source, coverage in zip(sources, surveys, strict=True):
        for number, doc in _parse(source, nlp):
            yield source.place(number), reader._mend(doc, coverage)


@dataclass
class Coverage:
    """What one file is annotated for."""

    has_entities: bool = False
    span_keys: set[str] = field(default_factory=set)
    """The keys of `doc.spans` under which it has at least one span."""
    has_false_label: bool = False
    is_multilabel: bool = False


class GoldReader:
    """Reads the files of one corpus, as often as training asks. It parses each only once."""

    def __init__(self, show: Show = None) -> None:
        self._show = show
        self._parsed: dict[Path, list[Doc]] = {}
        self._coverage: dict[Path, Coverage] = {}
        self._categories: dict[str, float] = {}

    def read_all(
        self, sources: list[InputFile], nlp: Language
    ) -> Iterator[tuple[Path, Iterator[Doc]]]:
        """Each file with its documents. All are looked at first, to collect the categories."""
        for source in sources:
            self._cover(source, nlp)
        return ((source.file, self.read(source, nlp)) for source in sources)

    def read(self, source: InputFile, nlp: Language, part: slice = EVERY) -> Iterator[Doc]:
        """A file's documents, or a `part` of them."""
        coverage = self._cover(source, nlp)
        for doc in self._load(source, nlp, part):
            yield self._mend(doc, coverage)

    def _load(self, source: InputFile, nlp: Language, part: slice) -> Iterable[Doc]:
        if source.kind == "spacy":
            return slice_doc_bin(read_doc_bin(source.file), part).get_docs(nlp.vocab)
        docs = self._parsed.get(source.file)
        if not docs or docs[0].vocab is not nlp.vocab:
            docs = self._parsed[source.file] = [doc for _, doc in _parse(source, nlp)]
        return docs[part]

    def _cover(self, source: InputFile, nlp: Language) -> Coverage:
        if source.file not in self._coverage:
            self._coverage[source.file] = self._survey(source, self._load(source, nlp, EVERY))
        return self._coverage[source.file]

    def _survey(self, source: InputFile, docs: Iterable[Doc]) -> Coverage:
        coverage = Coverage()
        if self._show:
            self._show(f"{source.file}: {source.kind}, {source.encoding}")
        for doc in docs:
            coverage.has_entities = coverage.has_entities or bool(doc.ents)
            coverage.span_keys.update(key for key, group in doc.spans.items() if group)
            coverage.has_false_label |= not all(doc.cats.values())
            coverage.is_multilabel |= len(doc.cats) > 1
            self._categories.update(dict.fromkeys(doc.cats, 0.0))
        return coverage

    def _mend(self, doc: Doc, coverage: Coverage) -> Doc:
        _clear_placeholders(doc)
        if not coverage.has_entities:
            doc.set_ents([], default="missing")
        # `listeners convert` stores the keys, since it may join files that differ in them.
        keys = doc.user_data.setdefault(SPAN_KEYS, tuple(sorted(coverage.span_keys)))
        for key in doc.spans.keys() - keys:
            del doc.spans[key]
        for key in keys - doc.spans.keys():
            doc.spans[key] = []
        has_none = doc.user_data.pop(NO_CATEGORY, False)
        if has_none or (not coverage.has_false_label and (doc.cats or coverage.is_multilabel)):
            doc.cats = self._categories | doc.cats
        return doc


def _parse(source: InputFile, nlp: Language) -> Iterator[Any]:
    if source.kind == "txt":
        raise ListenersError(
            f"{source.file} is plain text, without labels. Give a table with a header row, JSON, "
            "CoNLL, CoNLL-U or .spacy."
        )
    if source.kind in ("conll", "spacy"):
        return read_entries(source, nlp.vocab)
    return read_records(source, nlp)


def _clear_placeholders(doc: Doc) -> None:
    """Unset an attribute that is "-" or "_" on every token, as `spacy convert` leaves it."""
    names: Any = ["TAG", "LEMMA", "DEP"]
    columns: Any = doc.to_array(names).T
    for name, values in zip(names, columns, strict=True):
        if not len(doc) or not PLACEHOLDERS.issuperset(values.tolist()):
            continue
        cleared: Any = ["HEAD", "DEP"] if name == "DEP" else [name]
        unset: Any = 0 * doc.to_array(cleared)
        starts: Any = doc.to_array("SENT_START")
        doc.from_array(cleared, unset).from_array(["SENT_START"], starts)
