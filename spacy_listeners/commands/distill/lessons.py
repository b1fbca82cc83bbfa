"""The teachers' output, computed once and kept in `.spacy` files for `ShardedCorpus` to stream."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import Model
from tqdm import tqdm

from ...errors import ListenersError
from ...files import write_file
from ...heads.kinds import ANNOTATIONS, kind_of
from ...io.corpus import read_corpus
from ...io.gold import read_gold
from ...io.options import DEFAULTS, ReadOptions
from ...listeners.layers.find import listening
from ...training.documents import as_documents
from ...training.ranks import Ranks
from ...training.teaching import encoded, example_from, passages, plain, record_heads
from .progress import Meter
from .teachers import Teachers, rows_of

SHARD_WORDS, BATCH_WORDS = 10_000, 2000
SHARDS_PER_REPORT = 10
ASIDE_WORDS, MOST_ASIDE = 10_000, 1 / 20
"""About how much raw text is set aside for the report, and the largest share that it may be."""
RECORD_BYTES_PER_TOKEN, RECORD_BYTES_PER_DOCUMENT = 50, 1000


@dataclass
class Lesson:
    """A text, with all that the student learns from it. A file holds it as one `Doc`."""

    doc: Doc
    """The tokens, without annotation."""
    gold: Doc | None = None
    gold_for: tuple[str, ...] = ()
    """The heads that learn from `gold`, and not from their teacher."""
    vectors: list[Any] = field(default_factory=list)
    """For each of `Teachers.targets`: `[layers, rows, width]` in 16 bits."""
    records: dict[str, bytes] = field(default_factory=dict)
    """For each trained head: its teacher's record from `record_heads`."""

    def __len__(self) -> int:
        return len(self.doc)

    def to_doc(self) -> Doc:
        doc = plain(self.doc.vocab, self.doc)
        doc.user_data = {
            "vectors": self.vectors,
            "records": self.records,
            "gold": self.gold and DocBin(store_user_data=True, docs=[self.gold]).to_bytes(),
            "gold_for": self.gold_for,
        }
        return doc

    @classmethod
    def from_doc(cls, doc: Doc) -> "Lesson":
        stored = doc.user_data
        gold = stored["gold"] and next(DocBin().from_bytes(stored["gold"]).get_docs(doc.vocab))
        return cls(doc, gold, stored["gold_for"], stored["vectors"], stored["records"])

    def example_for(self, nlp: Language, head: str) -> Example:
        """What a head learns: the gold annotation if that is for it, or else its teacher's."""
        example = example_from(self.records[head], nlp, head)
        gold = self.gold if head in self.gold_for else None
        return example if gold is None else Example(example.predicted, gold)


@dataclass
class LessonCounts:
    """How much text there is to learn from. The raw text is that of `--texts`."""

    raw_words: int = 0
    raw_documents: int = 0
    words: int = 0
    documents: int = 0
    gold_words: Counter[str] = field(default_factory=Counter)
    """For each head, the words that have gold annotation for it."""


@dataclass
class Lessons:
    """The lessons in `folder`: `train/` to learn from, and `aside/` for the report."""

    folder: Path
    teachers: Teachers
    texts: Path
    train: Path | None
    options: ReadOptions = DEFAULTS
    by_lines: bool = False
    """Whether each line of `texts` is a document, whatever `options` would detect."""
    regroups: bool = True
    """Whether gold sentences get varied whitespace and neighbours, as in `as_documents`."""

    def __post_init__(self) -> None:
        self.counts = counts = LessonCounts()
        for lesson in tqdm(self.read(), "Reading", unit=" texts", disable=None, leave=False):
            counts.words += len(lesson)
            counts.documents += 1
            counts.raw_words += len(lesson) * (lesson.gold is None)
            counts.raw_documents += lesson.gold is None
            counts.gold_words.update(dict.fromkeys(lesson.gold_for, len(lesson)))
        if counts.raw_documents < 2:
            raise ListenersError(f"{self.texts} has too little text to set any aside. Add more.")

    def n_bytes(self) -> int:
        """At most how much disk all lessons take."""
        teachers, n_heads = self.teachers, len(self.teachers.trained_heads) + 1
        per_token = teachers.bytes_per_token + n_heads * RECORD_BYTES_PER_TOKEN
        per_document = teachers.bytes_per_document + n_heads * RECORD_BYTES_PER_DOCUMENT
        return self.counts.words * per_token + self.counts.documents * per_document

    def write(self, ranks: Ranks, say: Callable[[str], None] | None) -> None:
        """Write this rank's share of the shards that are not there yet, and wait for the others."""
        # An encoder gives its stored output to each listener once, and the heads need theirs.
        readers = [_second_reader(socket.node) for socket in self.teachers.targets]
        meter = Meter("Teachers", "words", self.counts.words, 0, say)
        for i, (path, shard) in enumerate(self._shards()):
            is_new = not path.exists()
            if i % ranks.size == ranks.rank and is_new:
                for batch in minibatch_by_words(shard, BATCH_WORDS):
                    self._teach(batch, readers)
                docs = DocBin(["ORTH"], store_user_data=True, docs=map(Lesson.to_doc, shard))
                path.parent.mkdir(exist_ok=True)
                write_file(path, [docs.to_bytes()], self.folder)
            meter.add(sum(map(len, shard)), did_work=is_new)
            if i % SHARDS_PER_REPORT == 0 and meter.done < meter.total:
                meter.report()
        meter.close()
        ranks.gather(None)

    def _shards(self) -> Iterator[tuple[Path, list[Lesson]]]:
        aside: list[Lesson] = []
        every = round(max(1 / MOST_ASIDE, self.counts.raw_words / ASIDE_WORDS))

        def others() -> Iterator[Lesson]:
            for i, lesson in enumerate(self.read()):
                if lesson.gold is None and i % every == 1:
                    aside.append(lesson)
                else:
                    yield lesson

        for i, shard in enumerate(minibatch_by_words(others(), SHARD_WORDS)):
            yield self.folder / "train" / f"{i:06}.spacy", shard
        yield self.folder / "aside" / "000000.spacy", aside

    def read(self) -> Iterator[Lesson]:
        """A lesson for each passage and each gold document, still without the teachers' output."""
        nlp, generator = self.teachers.pipelines[0], random.Random(0)
        options = ReadOptions(input_format="lines") if self.by_lines else self.options
        for each in read_corpus(self.texts, options):
            text = each if isinstance(each, str) else each.text
            for passage in passages(nlp.tokenizer(text), generator):
                if passage := passage.strip():
                    yield Lesson(nlp.tokenizer(passage))
        if self.train:
            arguments = self.train, self.teachers, self.options
            for lesson in gold_lessons(*arguments, regroups=self.regroups):
                usable = (h for h in lesson.gold_for if self._can_learn(h, lesson.gold))
                yield replace(lesson, gold_for=tuple(usable))

    def _can_learn(self, head: str, gold: Any) -> bool:
        """Whether a gold document has no label that the head would fail on."""
        nlp = self.teachers.owners[head]
        kind: Any = kind_of(nlp, head)
        return kind.needs in ("morph", "dep") or not _count_labels(nlp, head, [gold])[False]

    def _teach(self, batch: list[Lesson], readers: list[Model]) -> None:
        """Fill in the lessons' `vectors` and `records`."""
        for lesson in batch:
            lesson.vectors = [None] * len(readers)
        for nlp in self.teachers.pipelines:
            docs = encoded(nlp, (lesson.doc for lesson in batch))
            for i, (socket, reader) in enumerate(zip(self.teachers.targets, readers, strict=True)):
                if self.teachers.owners[socket.head] is nlp:
                    for lesson, rows in zip(batch, rows_of(reader.predict(docs)), strict=True):
                        lesson.vectors[i] = _in_16_bits(rows, socket.head)
            # The heads come last, because a parser may merge tokens.
            for head, records in record_heads(nlp, docs, self.teachers.trained_heads).items():
                for lesson, record in zip(batch, records, strict=True):
                    lesson.records[head] = record


def gold_lessons(
    path: Path,
    teachers: Teachers,
    options: ReadOptions,
    show: Callable | None = None,
    regroups: bool = False,
) -> Iterator[Lesson]:
    """The documents of labelled files. A file is for each head that knows most of its labels."""
    nlp, heads = teachers.pipelines[0], teachers.trained_heads
    for file, stream in read_gold(path, nlp, options, show=show):
        docs = list(stream)
        counts = {head: _count_labels(teachers.owners[head], head, docs) for head in heads}
        meant = tuple(head for head in heads if counts[head][True] > counts[head][False])
        if not meant:
            raise ListenersError(
                f"{file} has no annotation in the labels of any head that can learn from it "
                f"({', '.join(heads) or 'there is none'}). Leave it out, or put it in --texts."
            )
        for gold in filter(len, as_documents(docs) if regroups else docs):
            # The tokens are the pipeline's own, as spaCy's `Corpus` gives them.
            doc = plain(nlp.vocab, gold) if gold.has_unknown_spaces else nlp.tokenizer(gold.text)
            yield Lesson(doc, gold, meant)


def _count_labels(nlp: Language, head: str, docs: list[Doc]) -> Counter[bool]:
    """How often the documents have a label that the head knows (`True`), and another (`False`)."""
    kind: Any = kind_of(nlp, head)
    pipe = nlp.get_pipe(head)
    labels = getattr(pipe, "labels", ())
    known = set("|".join(labels).split("|") if kind.needs == "morph" else labels)
    found = (label for doc in docs for label in ANNOTATIONS[kind.needs](doc, pipe))
    return Counter(not kind.has_labels or label in known for label in found)


def _second_reader(node: Model) -> Model:
    copied = node.copy()
    for each in listening(copied):
        each.link.attach(each.link.resolve())
    return copied


def _in_16_bits(rows: numpy.ndarray, head: str) -> numpy.ndarray:
    if (largest := abs(rows).max(initial=0)) > numpy.finfo("float16").max:
        raise ListenersError(
            f"{head!r} cannot be distilled: it reads values up to {largest:g}, which 16 bits "
            "cannot hold. Remove it, or train it on a LastLayerListener."
        )
    return rows.astype("float16")
