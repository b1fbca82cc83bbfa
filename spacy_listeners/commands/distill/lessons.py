"""The teachers' output, computed once and kept in `.spacy` files for `ShardedCorpus` to stream.

A *lesson* is a document without annotation, whose `user_data` holds:
    "vectors": For each target, `[layers, rows, width]` in 16 bits.
    "records": For each head that learns from annotations, its record from `annotate`.
    "gold", "gold_for": A gold document as a `DocBin`, and the heads that it is meant for.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy
from spacy.language import Language
from spacy.pipeline import Sentencizer
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import Model
from tqdm import tqdm

from ...errors import ListenersError
from ...files import write_file
from ...io.corpus import read_corpus
from ...io.gold import read_gold as read_labelled
from ...listeners.layers.find import listening
from ...training.ranks import Ranks
from .annotations import Gold, annotate, example_of, learns_from_annotations, plain, with_hard_cats
from .progress import Progress
from .teachers import Teachers, rows_of, run_encoders

SHARD_WORDS, BATCH_WORDS = 10_000, 2000
SHARDS_PER_REPORT = 10
SHORTEST_PASSAGE, LONGEST_PASSAGE = 4, 256
ASIDE_WORDS, MOST_ASIDE = 10_000, 1 / 20
"""About how much raw text is set aside for the report, and the largest share that it may be."""
RECORD_BYTES_PER_TOKEN, RECORD_BYTES_PER_DOCUMENT = 50, 1000


@dataclass
class Source:
    """What a lesson is made from."""

    doc: Doc
    gold: Doc | None = None
    gold_for: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.doc)


@dataclass
class Census:
    """How much there is to learn from."""

    raw_words: int = 0
    raw_documents: int = 0
    words: int = 0
    documents: int = 0
    gold_words: Counter[str] = field(default_factory=Counter)
    """By head."""


class Lessons:
    """The lessons in `folder`: `train/` to learn from, and `aside/` for the report."""

    def __init__(self, folder: Path, teachers: Teachers, texts: Path, train: Path | None) -> None:
        self.folder, self.teachers, self.texts, self.train = folder, teachers, texts, train
        self.heads = [h for h, nlp in teachers.owners.items() if learns_from_annotations(nlp, h)]
        self.census = census = Census()
        for source in tqdm(self._sources(), "Reading", unit=" texts", disable=None, leave=False):
            census.words += len(source)
            census.documents += 1
            census.raw_words += len(source) * (source.gold is None)
            census.raw_documents += source.gold is None
            census.gold_words.update(dict.fromkeys(source.gold_for, len(source)))
        if census.raw_documents < 2:
            raise ListenersError(f"{texts} has too little text to set any aside. Give it more.")

    def n_bytes(self) -> int:
        """At most how much disk all lessons take."""
        teachers, n_heads = self.teachers, len(self.heads) + 1
        per_token = teachers.bytes_per_token + n_heads * RECORD_BYTES_PER_TOKEN
        per_document = teachers.bytes_per_document + n_heads * RECORD_BYTES_PER_DOCUMENT
        return self.census.words * per_token + self.census.documents * per_document

    def write(self, ranks: Ranks, say: Callable[[str], None] | None) -> None:
        """Write this rank's share of the shards that are not there yet, and wait for the others."""
        # A head takes its output from the store, so each target needs a reader of its own.
        probes = [_second_reader(socket.node) for socket in self.teachers.targets]
        with closing(Progress("Teachers", "words", self.census.words, 0, say)) as progress:
            for i, (path, shard) in enumerate(self._shards()):
                is_new = not path.exists()
                if i % ranks.size == ranks.rank and is_new:
                    lessons = DocBin(["ORTH"], store_user_data=True)
                    for batch in minibatch_by_words(shard, BATCH_WORDS):
                        for lesson in self._teach(batch, probes):
                            lessons.add(lesson)
                    path.parent.mkdir(exist_ok=True)
                    write_file(path, [lessons.to_bytes()], self.folder)
                progress.add(sum(map(len, shard)), did_work=is_new)
                if i % SHARDS_PER_REPORT == 0 and progress.done < progress.total:
                    progress.report()
        ranks.gather(None)

    def _shards(self) -> Iterator[tuple[Path, list[Source]]]:
        aside: list[Source] = []
        every = round(max(1 / MOST_ASIDE, self.census.raw_words / ASIDE_WORDS))

        def others() -> Iterator[Source]:
            for i, source in enumerate(self._sources()):
                if source.gold is None and i % every == 1:
                    aside.append(source)
                else:
                    yield source

        for i, shard in enumerate(minibatch_by_words(others(), SHARD_WORDS)):
            yield self.folder / "train" / f"{i:06}.spacy", shard
        yield self.folder / "aside" / "000000.spacy", aside

    def _sources(self) -> Iterator[Source]:
        nlp, generator = self.teachers.pipelines[0], random.Random(0)
        for each in read_corpus(self.texts):
            text = each if isinstance(each, str) else each.text
            for passage in _passages(nlp.tokenizer(text), generator):
                if passage := passage.strip():
                    yield Source(nlp.tokenizer(passage))
        if self.train:
            for gold, heads in read_gold(self.train, self.teachers, self.heads):
                usable = tuple(name for name, each in heads.items() if each.covers(gold))
                yield Source(tokenized(nlp, gold), gold, usable)

    def _teach(self, batch: list[Source], probes: list[Model]) -> list[Doc]:
        lessons = [plain(source.doc.vocab, source.doc) for source in batch]
        for lesson, source in zip(lessons, batch, strict=True):
            lesson.user_data = {
                "vectors": [None] * len(probes),
                "records": {},
                "gold": source.gold and DocBin(docs=[source.gold]).to_bytes(),
                "gold_for": source.gold_for,
            }
        for nlp in self.teachers.pipelines:
            docs = [plain(nlp.vocab, lesson) for lesson in lessons]
            run_encoders(nlp, docs)
            for i, (socket, probe) in enumerate(zip(self.teachers.targets, probes, strict=True)):
                if self.teachers.owners[socket.head] is nlp:
                    for lesson, rows in zip(lessons, rows_of(probe.predict(docs)), strict=True):
                        lesson.user_data["vectors"][i] = _in_16_bits(rows, socket.head)
            # The heads come last, because a parser may merge tokens.
            for head, records in annotate(nlp, docs, self.heads):
                for lesson, record in zip(lessons, records, strict=True):
                    lesson.user_data["records"][head] = record
        return lessons


def example_for(lesson: Doc, nlp: Language, head: str) -> Example:
    """What a head learns from a lesson: its gold annotation, or else its teacher's."""
    factory = nlp.get_pipe_meta(head).factory
    example = example_of(lesson.user_data["records"][head], nlp.vocab)
    if head in lesson.user_data["gold_for"]:
        (reference,) = DocBin().from_bytes(lesson.user_data["gold"]).get_docs(nlp.vocab)
    else:
        reference = with_hard_cats(example.reference, nlp, head)
    # An ner cannot learn a gold entity that crosses a sentence boundary which a parser predicted.
    return Example(lesson if factory in ("ner", "beam_ner") else example.predicted, reference)


def read_gold(
    path: Path, teachers: Teachers, heads: list[str]
) -> Iterator[tuple[Doc, dict[str, Gold]]]:
    """Each document of a labelled file or a folder, with the heads that its file is for."""
    judges = {head: Gold(teachers.owners[head], head) for head in heads}
    for file, stream in read_labelled(path, teachers.pipelines[0]):
        docs = list(stream)
        meant = {head: each for head, each in judges.items() if each.is_in(docs)}
        if not meant:
            raise ListenersError(
                f"{file} has no annotation in the labels of any head that can learn from it "
                f"({', '.join(heads) or 'there is none'}). Leave it out, or put it in --texts."
            )
        yield from ((doc, meant) for doc in docs if len(doc))


def tokenized(nlp: Language, gold: Doc) -> Doc:
    """A gold document's text in the pipeline's own tokens, as spaCy's `Corpus` gives it."""
    return plain(nlp.vocab, gold) if gold.has_unknown_spaces else nlp.tokenizer(gold.text)


def _passages(doc: Doc, generator: random.Random) -> Iterator[str]:
    """Cut a text at sentence ends into passages of all lengths, since the student will meet all.

    Each passage also gives a classifier's teacher one more occasion to show what it would say.
    """
    start = wanted = 0
    for sentence in Sentencizer()(doc).sents if len(doc) else ():
        wanted = wanted or round(
            SHORTEST_PASSAGE * (LONGEST_PASSAGE / SHORTEST_PASSAGE) ** generator.random()
        )
        while sentence.end - start > 2 * LONGEST_PASSAGE:  # Text without punctuation.
            yield doc[start : (start := start + LONGEST_PASSAGE)].text
        if sentence.end - start >= wanted or sentence.end == len(doc):
            yield doc[start : sentence.end].text
            start, wanted = sentence.end, 0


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
