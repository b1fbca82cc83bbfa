"""The gold documents of labelled files, in which what nobody annotated is missing.

Converters and file formats cannot always say "missing". They write a placeholder, mark every token
as outside an entity, or list only the true labels. A head would learn all that as the truth.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.strings import get_string_id
from spacy.tokens import Doc

from ..compat.spacy_private import slice_doc_bin
from ..listeners.updates import SPAN_KEYS
from .doc_bin import read_doc_bin
from .documents import NO_CATEGORY, Reading, read_documents
from .finding import find_sources
from .kinds import InputFile
from .options import DEFAULTS, ReadOptions

PLACEHOLDERS = {get_string_id("-"), get_string_id("_")}
EVERY = slice(None)
MOST_COPIED_LABELS = 50
"""With more categories than this, the documents share one mapping of the false ones."""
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
    """Each gold document at `path`, with its place, such as "a.csv, line 7". No `Doc` is kept."""
    reader, sources = GoldReader(show), find_sources(path, options, labelled=True)
    for source in sources:
        reader.survey(source, nlp, keep=False)
    for source in sources:
        for number, doc in read_documents(source, nlp):
            yield source.place(number), reader.mend(doc, source)


@dataclass
class Coverage:
    """What one file is annotated for."""

    has_entities: bool = False
    span_keys: set[str] = field(default_factory=set)
    """The keys of `doc.spans` under which the file has at least one span."""
    has_false_label: bool = False
    is_multilabel: bool = False


class GoldReader:
    """Reads the files of one corpus, as often as training asks. It parses each only once."""

    def __init__(self, show: Show = None) -> None:
        self._show = show
        self._parsed: dict[Path, list[Doc]] = {}
        self._coverage: dict[Path, Coverage] = {}
        self._all_false: dict[str, float] = {}

    def read_all(
        self, sources: list[InputFile], nlp: Language
    ) -> Iterator[tuple[Path, Iterator[Doc]]]:
        """Each file with its documents. All are surveyed first, to collect the categories."""
        for source in sources:
            self.survey(source, nlp)
        return ((source.file, self.read(source, nlp)) for source in sources)

    def read(self, source: InputFile, nlp: Language, part: slice = EVERY) -> Iterator[Doc]:
        """A file's documents, or a `part` of them."""
        self.survey(source, nlp)
        for doc in self._load(source, nlp, part):
            yield self.mend(doc, source)

    def _load(self, source: InputFile, nlp: Language, part: slice) -> Iterable[Doc]:
        if source.kind == "spacy":
            return slice_doc_bin(read_doc_bin(source.file), part).get_docs(nlp.vocab)
        docs = self._parsed.get(source.file)
        if not docs or docs[0].vocab is not nlp.vocab:
            docs = self._parsed[source.file] = [doc for _, doc in read_documents(source, nlp)]
        return docs[part]

    def survey(self, source: InputFile, nlp: Language, keep: bool = True) -> None:
        """Find out what the file is annotated for, once. `keep` holds its documents for `read`."""
        if source.file in self._coverage:
            return
        coverage, reading, docs = Coverage(), Reading(source), []
        for number, doc in read_documents(source, nlp, reading):
            coverage.has_entities = coverage.has_entities or bool(doc.ents)
            coverage.span_keys.update(key for key, group in doc.spans.items() if group)
            coverage.has_false_label |= not all(doc.cats.values())
            coverage.is_multilabel |= len(doc.cats) > 1
            self._all_false.update(dict.fromkeys(doc.cats, 0.0))
            if keep and source.kind != "spacy":
                docs.append(doc)
            if self._show:
                reading.add(number, doc)
        self._coverage[source.file], self._parsed[source.file] = coverage, docs
        if self._show:
            self._show(str(reading))

    def mend(self, doc: Doc, source: InputFile) -> Doc:
        """Unset what the document's file doesn't annotate, and add the false categories."""
        coverage = self._coverage[source.file]
        _clear_placeholders(doc)
        if not coverage.has_entities:
            doc.set_ents([], default="missing")
        # `listeners convert` stores the keys, since it may join files that differ in them.
        keys = doc.user_data.setdefault(SPAN_KEYS, tuple(sorted(coverage.span_keys)))
        for key in doc.spans.keys() - keys:
            del doc.spans[key]
        for key in keys - doc.spans.keys():
            doc.spans[key] = []
        # A `.spacy` file cannot tell a document without a true label from an unlabelled one.
        is_labelled = doc.cats or (coverage.is_multilabel and source.kind == "spacy")
        if doc.user_data.pop(NO_CATEGORY, False) or (is_labelled and not coverage.has_false_label):
            if len(self._all_false) <= MOST_COPIED_LABELS:
                doc.cats = self._all_false | doc.cats
            elif not isinstance(doc.cats, SharedCats):
                doc.cats = SharedCats(doc.cats, self._all_false)
        return doc


_Dict: Any = dict  # mypy cannot order the bases `Mapping` and `dict`, although Python can.


class SharedCats(Mapping, _Dict):
    """`doc.cats` that stores a document's own labels, and looks up the false ones in `all_false`.

    It is a `dict` too, because msgpack and spaCy's type checks take no other mapping.
    """

    def __init__(self, own: dict[str, float], all_false: dict[str, float]) -> None:
        # `json` and `dict.__or__` take a `dict` that stores nothing for empty, without asking it.
        dict.__init__(self, own or {next(iter(all_false)): 0.0})
        self._all_false = all_false

    def copy(self) -> dict[str, float]:
        return self._all_false | dict(dict.items(self))

    def __getitem__(self, label: str) -> float:
        return (
            dict.get(self, label, 0) if dict.__contains__(self, label) else self._all_false[label]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self._all_false) + sum(x not in self._all_false for x in _Dict.keys(self))

    __ne__ = object.__ne__

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def __reduce__(self) -> tuple:
        return dict, (self.copy(),)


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
