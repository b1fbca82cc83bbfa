"""Comparing the finished student with its teachers."""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words

from ...io.doc_bin import read_doc_bin
from .annotations import annotate, example_of, learns_from_annotations, plain, with_hard_cats
from .lessons import BATCH_WORDS, read_gold, tokenized
from .teachers import Teachers, rows_of, run_encoders

Row = dict[str, Any]
"""A `head`, a `measure`, the number of `words` scored, the `student`'s value (`None` if there was
nothing to score), and the `teacher`'s (`None` for an agreement)."""


def score_heads(teachers: Teachers, student: Teachers, aside: Path, dev: Path | None) -> list[Row]:
    """Each head's scores on `dev`, or its agreement with its teacher on the lessons in `aside`."""
    (nlp,) = student.pipelines
    lessons = list(read_doc_bin(aside).get_docs(nlp.vocab))
    heads = [head for head in teachers.owners if learns_from_annotations(nlp, head)]
    gold = list(read_gold(dev, teachers, heads)) if dev else []
    docs = [tokenized(nlp, doc) for doc, _ in gold]
    ours = _predict(nlp, docs, heads)
    theirs = {
        h: found for each in teachers.pipelines for h, found in _predict(each, docs, heads).items()
    }
    unscored = [head for head in heads if not any(head in meant for _, meant in gold)]
    on_lessons = _predict(nlp, lessons, unscored)

    rows: list[Row] = []
    for head in teachers.owners:
        before: dict[str, float | None] = {}
        n_words = sum(map(len, lessons))
        if head in unscored:
            records = (example_of(each.user_data["records"][head], nlp.vocab) for each in lessons)
            truths = [with_hard_cats(each.reference, nlp, head) for each in records]
            after = _scores(nlp, head, on_lessons[head], truths)
            after.pop("cats_score", None)  # It counts 0 for each label that the sample lacks.
        elif head in heads:
            references = [doc if head in meant else None for doc, meant in gold]
            n_words = sum(len(doc) for doc in references if doc)
            before = _scores(nlp, head, theirs[head], references)
            after = _scores(nlp, head, ours[head], references)
        else:
            after = {"cosine of its input": _cosine(teachers, student, head, lessons)}
        for measure, value in after.items():
            scores = {"teacher": before.get(measure), "student": value}
            rows.append({"head": head, "measure": measure, "words": n_words, **scores})
    return rows


def words_per_second(pipelines: Sequence[Language], aside: Path) -> float:
    """For passing the texts that were set aside through each of the pipelines."""
    lessons = list(read_doc_bin(aside).get_docs(pipelines[0].vocab))
    texts, seconds = [lesson.text for lesson in lessons], 0.0
    for nlp in pipelines:
        nlp(texts[0])
        start = time.perf_counter()
        for _ in nlp.pipe(texts):
            pass
        seconds += time.perf_counter() - start
    return sum(map(len, lessons)) / seconds


def _predict(nlp: Language, docs: list[Doc], heads: list[str]) -> dict[str, list[Doc]]:
    found: dict[str, list[Doc]] = defaultdict(list)
    for batch in (
        minibatch_by_words(docs, BATCH_WORDS) if set(heads) & set(nlp.component_names) else ()
    ):
        copies = [plain(nlp.vocab, doc) for doc in batch]
        run_encoders(nlp, copies)
        for head, records in annotate(nlp, copies, heads):
            found[head] += [example_of(record, nlp.vocab).reference for record in records]
    return found


def _scores(
    nlp: Language, head: str, docs: list[Doc], truths: Sequence[Doc | None]
) -> dict[str, float | None]:
    """The scores by which spaCy chooses a best model. For a classifier, the accuracy too."""
    examples = [Example(doc, truth) for doc, truth in zip(docs, truths, strict=True) if truth]
    scores = nlp.get_pipe(head).score(examples)  # type: ignore[attr-defined]
    weights = nlp.get_pipe_meta(head).default_score_weights or {}
    measures = [key for key in scores if weights.get(key) or key == "cats_micro_f"]
    return {key: scores[key] for key in measures or list(scores)[:1]}


def _cosine(teachers: Teachers, student: Teachers, head: str, lessons: list[Doc]) -> float:
    """The mean cosine between the rows that the head reads from its teacher and the student."""
    cosines = []
    pairs = zip(
        *([s for s in each.sockets if s.head == head] for each in (teachers, student)), strict=True
    )
    for old, new in pairs:
        for batch in minibatch_by_words(lessons, BATCH_WORDS):
            run_encoders(student.owners[head], batch)
            for rows, lesson in zip(rows_of(new.node.predict(batch)), batch, strict=True):
                truth = lesson.user_data["vectors"][old.target].astype("float32")
                lengths = numpy.linalg.norm(rows, axis=2) * numpy.linalg.norm(truth, axis=2)
                cosines.append(((rows * truth).sum(axis=2) / lengths.clip(1e-12)).ravel())
    return float(numpy.concatenate(cosines).mean())
