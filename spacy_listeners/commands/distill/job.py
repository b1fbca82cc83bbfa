"""A distillation job, from checking its inputs to writing the student."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import srsly

from ...compat.msgpack import cached_msgpack_hooks
from ...encoder.pieces.trimming import trim_vocabulary
from ...engine.plan import tokens_of
from ...errors import ListenersError
from ...files import carry_licences, check_new_folder, megabytes, new_folder, recover
from ...io.doc_bin import read_doc_bin
from ...io.finding import find_sources
from ...io.kinds import PLAIN_KINDS
from ...io.options import ReadOptions
from ...training.ranks import Ranks
from ...training.teaching import use_int8
from ..manifest import Manifest, digest_all
from . import encoder, phases, report
from .encoder import Start, first_encoder, smaller
from .lessons import Lesson, LessonCounts, Lessons, gold_lessons
from .student import Student
from .teachers import TeacherFiles, Teachers, find_teacher

FORMAT = 3
DIFFERENCES = {
    "pipelines": "other pipelines",
    "texts": "other --texts",
    "train": "another --train",
    "student": "another --student or --layers",
    "steps": "other --steps",
    "reading": "another --input-format or --encoding",
}
STUDENT_COPIES = 10
"""How often the disk holds the weights: three checkpoints with Adam's moments, and the result."""
FEWEST_WORDS = 50_000
"""With less text, a student from a checkpoint ends far below its teacher."""


@dataclass
class Distillation:
    """The arguments of `listeners distill`. `say` takes each line of progress."""

    pipelines: list[str]
    output: Path
    texts: Path
    student: str | None
    layers: int | None
    train: Path | None
    dev: Path | None
    steps: int | None
    lang: str
    options: ReadOptions
    ranks: Ranks
    say: Callable[[str], None]

    @property
    def work(self) -> Path:
        """The folder of lessons and checkpoints. It is deleted once the student is written."""
        return Path(f"{self.output.resolve()}.work")

    @cached_msgpack_hooks()
    def run(self) -> dict[str, Any] | None:
        """Do what is left of the job. Rank 0 writes the student, and returns its meta."""
        for each in filter(None, [self.texts, self.train, self.dev, self.student]):
            check_new_folder(self.output, outside=Path(each))
        with TemporaryDirectory() as scratch:
            files = [
                find_teacher(name, self.lang, Path(scratch, str(i)))
                for i, name in enumerate(self.pipelines)
            ]
            for each in filter(None, (teacher.original for teacher in files)):
                check_new_folder(self.output, outside=each)
            student, counts, steps = self._prepare(files)
            phases.train(student, self.work, counts, steps, self.ranks, self.say)
            return None if self.ranks.rank else self._write(student, files, steps)

    def _prepare(self, files: list[TeacherFiles]) -> tuple[Student, LessonCounts, int]:
        """Check all inputs, and write the lessons. The teachers' encoders are freed on return."""
        teachers = Teachers([each.folder for each in files], self.pipelines)
        manifest = Manifest(self.work, FORMAT, DIFFERENCES)
        # A job of an earlier format goes on with the student and the passages that it began with.
        version, stated = manifest.version(), (self.student, self.layers)
        is_stated = stated != (None, None) or version == 1
        start = first_encoder(teachers, *(stated if is_stated else smaller(teachers, version)))
        is_near = not start.checkpoint or version == 1
        kinds = {each.kind for each in find_sources(self.texts)} if version < 3 else set()
        by_lines = "paragraphs" in kinds and kinds <= set(PLAIN_KINDS)
        lessons = Lessons(
            self.work,
            teachers,
            self.texts,
            self.train,
            self.options,
            by_lines,
            regroups=version >= 3,
        )
        self._check_amount(lessons.counts, is_near)
        for path in filter(None, [self.train, self.dev]):
            for _ in gold_lessons(path, teachers, self.options, self.say):
                pass  # This prints how the file is read, and a wrong --dev fails before training.
        if start.checkpoint == encoder.MULTILINGUAL and version >= 3:
            start.parts = trim_vocabulary(*start.parts, (tokens_of(e.doc) for e in lessons.read()))
        if start.checkpoint and version >= 3:
            start.add_cues(teachers)
        steps = self.steps or phases.default_steps(lessons.counts, self.ranks)
        if self.ranks.rank == 0:
            self._announce(lessons, start, steps)
            reading = self.options.input_format, self.options.encoding
            identity = {
                "pipelines": [each.identity for each in files],
                "texts": digest_all(self.texts),
                "train": self.train and digest_all(self.train),
                "student": list(stated),
                "steps": self.steps,
                "reading": [*reading] if any(reading) else None,  # Older jobs lack this key.
            }
            manifest.open(identity)
            recover(self.work)
        self.ranks.gather(None)
        if not self.work.exists():
            raise ListenersError(f"{self.work} is missing. Put --output on storage that all share.")
        # A student from a checkpoint errs far more than int8 does, so its teachers may use int8.
        for nlp in () if is_near else teachers.pipelines:
            use_int8(nlp)
        lessons.write(self.ranks, None if self.ranks.rank else self.say)
        return Student(teachers, start, is_near), lessons.counts, steps

    def _check_amount(self, counts: LessonCounts, is_near: bool) -> None:
        if counts.words >= FEWEST_WORDS:
            return
        message = (
            f"There are {counts.words:,} words to learn from, which is too little: a student needs "
            f"{FEWEST_WORDS:,}, and does best with some hundred thousand. Give more --texts."
        )
        if not is_near and not self.steps:
            raise ListenersError(f"{message} To go on all the same, set --steps.")
        self.say(message)

    def _announce(self, lessons: Lessons, start: Start, steps: int) -> None:
        """Say what the job will do, and refuse it if the disk is too small."""
        counts, tensors = lessons.counts, start.parts[1]
        self.say(f"Student: {start}. Steps: {steps:,}")
        gold = f", and {counts.words - counts.raw_words:,} in --train" * bool(self.train)
        self.say(f"Words: {counts.raw_words:,} raw{gold}")
        for head in lessons.teachers.owners:
            if head not in lessons.teachers.trained_heads:
                self.say(f"{head} stays as it is, and reads the student's imitation of its input")
            elif self.train:
                n_words = counts.gold_words[head]
                self.say(f"{head} has gold annotation in its own labels for {n_words:,} words")
        needed = (
            lessons.n_bytes() + STUDENT_COPIES * sum(t.nbytes for t in tensors.values())
        ) / 1e6
        self.say(f"The job needs up to {needed:,.0f} MB in {self.work}")
        existing = next(filter(Path.exists, self.work.parents))
        if (room := shutil.disk_usage(existing).free / 1e6 + megabytes(self.work)) < needed:
            raise ListenersError(
                f"The disk has room for only {room:,.0f} MB. Put --output on a larger one, or "
                "give fewer --texts."
            )

    def _write(self, student: Student, files: list[TeacherFiles], steps: int) -> dict[str, Any]:
        """Save the student, measure it as it was saved, and give its meta."""
        folders = [each.folder for each in files]
        (aside_file,) = (self.work / "aside").iterdir()
        with new_folder(self.output) as result:
            student.finish().to_disk(result)
            carry_licences(folders, result)
            teachers, saved = Teachers(folders, self.pipelines), Teachers([result], ["the student"])
            docs = read_doc_bin(aside_file).get_docs(saved.pipelines[0].vocab)
            aside = list(map(Lesson.from_doc, docs))
            dev = list(gold_lessons(self.dev, teachers, self.options)) if self.dev else []
            meta = report.own_meta(srsly.read_json(result / "meta.json"), files, student.start)
            meta["distillation"] = {
                "steps": steps,
                "new_heads": student.new_heads,
                "heads": report.score_heads(teachers, saved, aside, dev),
                "words_per_second": [
                    report.words_per_second(each.pipelines, aside) for each in (teachers, saved)
                ],
                "megabytes": [sum(map(megabytes, folders)), megabytes(result)],
            }
            srsly.write_json(result / "meta.json", meta)
        shutil.rmtree(self.work)
        return meta
