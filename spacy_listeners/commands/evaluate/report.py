"""Running one pipeline or two over labelled files, and gathering the results in a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
from spacy.attrs import IS_SPACE
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training.batchers import minibatch_by_words
from tqdm import tqdm

from ...errors import ListenersError
from ...files import find_pipeline, megabytes
from ...heads.agreement import timed_pipe, values
from ...io.conll import ConllFile
from ...io.finding import find_sources
from ...io.gold import Show, stream_gold
from ...io.options import ReadOptions
from ...io.sentences import make_doc
from .categories import CategoryScorer
from .conll import ConllScorer
from .intervals import Counts, Estimator
from .task import MAX_EXAMPLES, GoldDoc, TaskScorer
from .tokens import ArcScorer, EntityScorer, SentenceScorer, SpanScorer, TokenScorer

FORMAT = 1
BATCH_WORDS = 10_000
PRECISIONS = (0.9, 0.95, 0.99)
TOKEN_TASKS = {"TAG": "tags", "POS": "parts of speech", "MORPH": "morphology", "LEMMA": "lemmas"}


class Candidate:
    """A pipeline under evaluation, with a task for each kind of annotation that it predicts."""

    def __init__(self, name: str, nlp: Language, precisions: Sequence[float] = PRECISIONS) -> None:
        self.name, self.nlp, self.precisions = name, nlp, precisions
        self.assigns = {n: nlp.get_pipe_meta(n).assigns for n in nlp.pipe_names}
        self.tasks: list[TaskScorer] = []
        self.seconds = 0.0

    def run(self, batch: list[GoldDoc]) -> tuple[list[Doc], list[dict[str, Counts]]]:
        """Predict and score a batch. Gives the documents, and their counts for each measure."""
        if is_first := not self.seconds:
            self.nlp(batch[0].text[:200])  # The first call prepares the weights, and is not timed.
        docs, seconds = timed_pipe(self.nlp, [self._input(gold) for gold in batch])
        self.seconds += seconds
        if is_first:
            self.tasks = [ConllScorer()] * batch[0].is_treebank + list(self._tasks(docs))
        pairs = zip(batch, docs, strict=True)
        return docs, [
            {measure: counts for task in self.tasks for measure, counts in task.add(*pair).items()}
            for pair in pairs
        ]

    @property
    def classifiers(self) -> list[CategoryScorer]:
        return [task for task in self.tasks if isinstance(task, CategoryScorer)]

    def answers(self, doc: Doc, attributes: Sequence[str]) -> dict[str, list]:
        """What the pipeline says for each attribute. Categories count at its own thresholds."""
        found = {attribute: values(doc, attribute) for attribute in attributes}
        if self.classifiers:
            found["doc.cats"] = sorted(x for task in self.classifiers for x in task.answer(doc))
        return found

    def _input(self, gold: GoldDoc) -> str | Doc:
        """The text, or as in training the words, if the file doesn't say where spaces are."""
        if gold.doc.has_unknown_spaces:
            return Doc(self.nlp.vocab, [token.text for token in gold.doc])
        return gold.text

    def _tasks(self, docs: list[Doc]) -> Iterator[TaskScorer]:
        """The tasks for what the first documents hold. A rule may set more than it declares."""

        def sets(attribute: Any) -> bool:
            return any(doc.has_annotation(attribute) for doc in docs if len(doc) > 1)

        classifiers = self._pipes("doc.cats")
        for name, pipe in classifiers.items():
            suffix = f" of {name}" * (len(classifiers) > 1)
            others = self._labels("doc.cats") - set(pipe.labels)
            yield CategoryScorer(suffix, pipe, others, self.precisions)
        if sets("ENT_IOB") or self._pipes("doc.ents"):
            yield EntityScorer("entities", "ents", self._labels("doc.ents"))
        for key in sorted({key for doc in docs for key in doc.spans}):
            yield SpanScorer(f"spans {key}", f"spans_{key}", self._labels("doc.spans"), key)
        for attribute, name in TOKEN_TASKS.items():
            if sets(attribute):
                known = self._labels("token.tag") if attribute == "TAG" else ()
                yield TokenScorer(name, attribute, known)
        if sets("DEP"):
            yield ArcScorer("dependencies", {label.lower() for label in self._labels("token.dep")})
        if sets("SENT_START"):
            yield SentenceScorer("sentences", "sents")

    def _pipes(self, attribute: str) -> dict[str, Any]:
        """The components that have labels and set an attribute such as "doc.ents"."""
        pipes = ((n, pipe) for n, pipe in self.nlp.pipeline if attribute in self.assigns[n])
        return {name: pipe for name, pipe in pipes if getattr(pipe, "labels", None)}

    def _labels(self, attribute: str) -> set[str]:
        return {label for pipe in self._pipes(attribute).values() for label in pipe.labels}

    def report(self, data: Path, n_words: int) -> dict[str, Any]:
        """The pipeline's part of the report, without intervals."""
        unknown = {task.name: task.unknown_labels() for task in self.tasks if task.knows_no_label()}
        tasks = [task for task in self.tasks if task.measures() and task.name not in unknown]
        labelled = [task for task in tasks if not isinstance(task, ConllScorer | SentenceScorer)]
        if unknown and not labelled:
            labels = ", ".join(f"{each!r:.40}" for each in list(next(iter(unknown.values())))[:10])
            raise ListenersError(
                f"{self.name} knows none of the labels in {data}, such as {labels}. Check the "
                "pipeline, the file and --label-column."
            )
        if all(isinstance(task, ConllScorer) for task in tasks):
            predicted = [task.name for task in self.tasks if not isinstance(task, ConllScorer)]
            raise ListenersError(
                f"{data} has no labels for what {self.name} predicts, which is "
                f"{', '.join(predicted) or 'nothing with a score'}. Give a file with such labels."
            )
        return {
            "pipeline": self.name,
            "megabytes": megabytes(find_pipeline(self.name)),
            "words_per_second": n_words / self.seconds,
            "scores": {key: value for task in tasks for key, value in task.scores().items()},
            "conll": tasks[0].metrics() if isinstance(tasks[0], ConllScorer) else None,
            "tasks": [task.report() for task in tasks],
            "not_scored": unknown,
            "errors": [error for task in tasks for error in task.errors()],
        }


class Changes:
    """The documents for which two pipelines predict something different."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        first, second = (set().union(*each.assigns.values()) for each in candidates)
        self.attributes, self.candidates = sorted(first & second), candidates
        self.counts = {"better": 0, "worse": 0, "equally good": 0}
        self.examples: list[dict[str, Any]] = []

    def add(self, gold: GoldDoc, docs: Sequence[Doc], counts: Sequence[dict[str, Counts]]) -> None:
        """Take one document's two predictions and their counts."""
        sides = list(zip(self.candidates, docs, counts, strict=True))
        ours, theirs = (candidate.answers(doc, self.attributes) for candidate, doc, _ in sides)
        changed = [each for each in self.attributes if ours[each] != theirs[each]]
        if not changed:
            return
        shared = counts[0].keys() & counts[1].keys()
        first, second = (
            sum(each[measure].n_errors for measure in shared)
            + sum(task.errors_by_threshold(gold, doc) for task in candidate.classifiers)
            for candidate, doc, each in sides
        )
        verdict = "better" if first < second else "worse" if first > second else "equally good"
        self.counts[verdict] += 1
        if len(self.examples) < MAX_EXAMPLES:
            details = {"verdict": verdict, "attributes": changed}
            self.examples.append(gold.excerpt(0, len(gold.text)) | details)


def evaluate(
    candidates: Sequence[Candidate], data: Path, options: ReadOptions, show: Show = None
) -> dict[str, Any]:
    """The report of docs/formats.md for the first candidate, and `against` for a second one."""
    estimators: dict[str, Estimator] = defaultdict(lambda: Estimator(len(candidates)))
    changes = Changes(candidates) if len(candidates) > 1 else None
    n_documents = n_words = 0
    golds = (gold for gold in _read(data, candidates[0].nlp, options, show) if len(gold.doc))
    with tqdm(unit=" words", unit_scale=True, disable=None, leave=False) as progress:
        for batch in minibatch_by_words(golds, BATCH_WORDS, get_length=lambda gold: len(gold.doc)):
            docs, counts = zip(*(each.run(batch) for each in candidates), strict=True)
            for measure in {measure for side in counts for each in side for measure in each}:
                table = [[each.get(measure, Counts()) for each in side] for side in counts]
                estimators[measure].add(numpy.array(table).swapaxes(0, 1))
            if changes:
                for i, gold in enumerate(batch):
                    changes.add(gold, [side[i] for side in docs], [side[i] for side in counts])
            n_documents += len(batch)
            n_words += (size := sum(gold.doc.count_by(IS_SPACE).get(0, 0) for gold in batch))
            progress.update(size)
    if not n_documents:
        raise ListenersError(f"{data} holds no documents. Check the path.")

    report, *others = parts = [each.report(data, n_words) for each in candidates]
    for i, part in enumerate(parts):
        measures = (measure for task in part["tasks"] for measure in task["measures"])
        part["intervals"] = {measure: estimators[measure].score(i) for measure in measures}
    against = None
    if changes:
        (other,) = others
        shared = [measure for measure in report["intervals"] if measure in other["intervals"]]
        against = {key: value for key, value in other.items() if key not in ("tasks", "errors")} | {
            "differences": {measure: estimators[measure].difference() for measure in shared},
            "changed": changes.counts,
            "changes": changes.examples,
        }
    sizes = {"data": str(data), "documents": n_documents, "words": n_words}
    return {"format": FORMAT, **sizes, **report, "against": against}


def _read(data: Path, nlp: Language, options: ReadOptions, show: Show) -> Iterator[GoldDoc]:
    """The documents that training scores on. Those of CoNLL files come with their sentences."""
    sources = find_sources(data, options, labelled=True)
    files = [ConllFile(s.file, s.encoding, s.options) for s in sources if s.kind == "conll"]
    if len(files) < len(sources):
        yield from (GoldDoc(*each) for each in stream_gold(data, nlp, options, show))
        return
    is_treebank = all(file.is_treebank for file in files)
    for source, file in zip(sources, files, strict=True):
        if show:
            show(f"{source.file}: {file.columns}")
        for group in file.documents():
            doc = make_doc(group, nlp.vocab)
            yield GoldDoc(source.place(group[0].line), doc, group, is_treebank)
