"""What the finished student's meta says: its name, its credits, and how it compares."""

from collections.abc import Sequence
from typing import Any

import numpy
import srsly
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words

from ...heads.agreement import observe
from ...training.teaching import encoded, record_heads
from .encoder import Start
from .lessons import BATCH_WORDS, Lesson
from .teachers import TeacherFiles, Teachers, rows_of

SUFFIX = "_distilled"
VERSION = "1.0.0"
AFTER = "Distilled from the work of "
Row = dict[str, Any]
"""A `head`, a `measure`, the number of `words` scored, the `student`'s value (`None` if there was
nothing to score), and the `teacher`'s (`None` for an agreement)."""


def own_meta(meta: dict[str, Any], teachers: Sequence[TeacherFiles], start: Start) -> dict:
    """`meta` under a name that no teacher has, so that its package replaces no teacher's.

    The teachers' licences and sources stay. The teachers and the checkpoint join the sources.
    """
    metas: list[Any] = [srsly.read_json(each.folder / "meta.json") for each in teachers]
    name = metas[0]["name"] + SUFFIX
    while name in (each["name"] for each in metas):
        name += SUFFIX
    titles = list(map(_title, teachers, metas))
    sources = [
        {"name": title, **{key: each[key] for key in ("author", "url", "license") if each.get(key)}}
        for title, each in zip(titles, metas, strict=True)
    ]
    sources += [start.credit] if start.credit else []
    origin = start.credit.get("name", "its encoder")
    licences = [*meta["license"].split(" AND "), start.credit.get("license")]
    authors = meta["author"].removeprefix(AFTER)
    config = start.parts[0]
    return meta | {
        "name": name,
        "version": VERSION,
        "description": f"Distilled from {' and '.join(titles)}, into {config.n_layers} layers of "
        f"{origin} with width {config.width}. Components: {', '.join(meta['components'])}.",
        "license": " AND ".join(filter(None, dict.fromkeys(licences))),
        # The teachers' authors are credited, but are not the contact for the student.
        "author": authors and AFTER + authors,
        "email": "",
        "url": "",
        "sources": [*sources, *(each for each in meta["sources"] if each not in sources)],
    }


def _title(teacher: TeacherFiles, meta: dict[str, Any]) -> str:
    if not teacher.original:
        return teacher.name
    return f"{meta['lang']}_{meta['name']} {meta['version']}"


def score_heads(
    teachers: Teachers, student: Teachers, aside: list[Lesson], dev: list[Lesson]
) -> list[Row]:
    """Each head's scores on `dev`, or else its agreement with its teacher on `aside`."""
    (nlp,), heads = student.pipelines, teachers.trained_heads
    unscored = [head for head in heads if not any(head in each.gold_for for each in dev)]
    ours = _predict(nlp, dev, heads) | _predict(nlp, aside, unscored)
    theirs = {h: d for each in teachers.pipelines for h, d in _predict(each, dev, heads).items()}
    rows: list[Row] = []
    for head in teachers.owners:
        before: dict[str, float | None] = {}
        n_words = sum(map(len, aside))
        if head in unscored:
            truths = [each.example_for(nlp, head).reference for each in aside]
            after = _scores(nlp, head, ours[head], truths)
            after.pop("cats_score", None)  # That mean counts 0 for each label that `aside` lacks.
        elif head in heads:
            references = [each.gold if head in each.gold_for else None for each in dev]
            n_words = sum(len(doc) for doc in references if doc)
            before = _scores(nlp, head, theirs[head], references)
            after = _scores(nlp, head, ours[head], references)
        else:
            after = {"cosine of its input": _cosine(teachers, student, head, aside)}
        for measure, value in after.items():
            scores = {"teacher": before.get(measure), "student": value}
            rows.append({"head": head, "measure": measure, "words": n_words, **scores})
    return rows


def words_per_second(pipelines: Sequence[Language], lessons: list[Lesson]) -> float:
    """The speed of passing the lessons' texts through all of the pipelines, one after another."""
    texts = [each.doc.text for each in lessons]
    return sum(map(len, lessons)) / sum(observe(nlp, texts)["seconds"] for nlp in pipelines)


def _predict(nlp: Language, lessons: list[Lesson], heads: list[str]) -> dict[str, list[Doc]]:
    """For each of the heads that `nlp` has: the documents as that head leaves them."""
    found: dict[str, list[Doc]] = {head: [] for head in heads if head in nlp.component_names}
    for batch in minibatch_by_words(lessons, BATCH_WORDS) if found else ():
        docs = encoded(nlp, (each.doc for each in batch))
        for head, records in record_heads(nlp, docs, heads).items():
            found[head] += [
                list(DocBin().from_bytes(record).get_docs(nlp.vocab))[1] for record in records
            ]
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


def _cosine(teachers: Teachers, student: Teachers, head: str, lessons: list[Lesson]) -> float:
    """The mean cosine between the rows that the head reads from its teacher and the student."""
    cosines = []
    pairs = zip(
        *([s for s in each.sockets if s.head == head] for each in (teachers, student)), strict=True
    )
    for old, new in pairs:
        for batch in minibatch_by_words(lessons, BATCH_WORDS):
            docs = encoded(student.owners[head], (each.doc for each in batch))
            for rows, lesson in zip(rows_of(new.node.predict(docs)), batch, strict=True):
                truth = lesson.vectors[old.target].astype("float32")
                lengths = numpy.linalg.norm(rows, axis=2) * numpy.linalg.norm(truth, axis=2)
                cosines.append(((rows * truth).sum(axis=2) / lengths.clip(1e-12)).ravel())
    return float(numpy.concatenate(cosines).mean())
