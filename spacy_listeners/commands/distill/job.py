"""A distillation job, from checking its inputs to writing the student."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import srsly

from ...errors import ListenersError
from ...files import carry_licences, check_new_folder, megabytes, new_folder, recover
from ...training.ranks import Ranks
from ..manifest import Manifest, digest_all
from . import phases, report
from .credit import own_meta
from .encoder import Start, first_encoder, smaller
from .finding import TeacherFiles, find_teacher
from .lessons import Census, Lessons, read_gold
from .student import Student
from .teachers import Teachers

FORMAT = 2
DIFFERENCES = {
    "pipelines": "other pipelines",
    "texts": "other --texts",
    "train": "another --train",
    "student": "another --student or --layers",
    "steps": "other --steps",
}
STUDENT_COPIES = 10
"""Two phases' checkpoints and one in writing, each with Adam's two moments, and the result."""
FEWEST_WORDS = 50_000
"""With less text, a student from a checkpoint ends far below its teacher."""


@dataclass
class Job:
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
    ranks: Ranks
    say: Callable[[str], None]

    @property
    def work(self) -> Path:
        """The folder of lessons and checkpoints. It is deleted once the student is written."""
        return Path(f"{self.output.resolve()}.work")

    def run(self) -> dict[str, Any] | None:
        """Do what is left of the job. Rank 0 writes the student, and returns its meta."""
        for each in filter(None, [self.texts, self.train, self.dev]):
            check_new_folder(self.output, outside=each)
        with TemporaryDirectory() as scratch:
            files = [
                find_teacher(name, self.lang, Path(scratch, str(i)))
                for i, name in enumerate(self.pipelines)
            ]
            for each in filter(None, (teacher.original for teacher in files)):
                check_new_folder(self.output, outside=each)
            student, census, steps = self._prepare(files)
            phases.train(student, self.work, census, steps, self.ranks, self.say)
            return None if self.ranks.rank else self._write(student, files, steps)

    def _prepare(self, files: list[TeacherFiles]) -> tuple[Student, Census, int]:
        """Check all inputs, and then write the lessons. The teachers' encoders end here."""
        teachers = Teachers([each.folder for each in files], self.pipelines)
        manifest = Manifest(self.work, FORMAT, DIFFERENCES)
        is_first_format = manifest.version() == 1  # Such a job ends as it was begun.
        stated = self.student, self.layers
        is_stated = stated != (None, None) or is_first_format
        start = first_encoder(teachers, *(stated if is_stated else smaller(teachers)))
        is_near = not start.checkpoint or is_first_format
        lessons = Lessons(self.work, teachers, self.texts, self.train)
        self._check_amount(lessons.census, is_near)
        for _ in read_gold(self.dev, teachers, lessons.heads) if self.dev else ():
            pass  # A wrong --dev fails now, and not after the training.
        steps = self.steps or phases.default_steps(lessons.census, self.ranks)
        if self.ranks.rank == 0:
            self._announce(lessons, start, steps)
            identity = {
                "pipelines": [each.identity for each in files],
                "texts": digest_all(self.texts),
                "train": self.train and digest_all(self.train),
                "student": list(stated),
                "steps": self.steps,
            }
            manifest.open(identity)
            recover(self.work)
        self.ranks.gather(None)
        if not self.work.exists():
            raise ListenersError(f"{self.work} is missing. Put --output on storage that all share.")
        if not is_near:
            teachers.hurry()
        lessons.write(self.ranks, None if self.ranks.rank else self.say)
        return Student(teachers, start, is_near), lessons.census, steps

    def _check_amount(self, census: Census, is_near: bool) -> None:
        if census.words >= FEWEST_WORDS:
            return
        message = (
            f"There are {census.words:,} words to learn from, which is too little: a student needs "
            f"{FEWEST_WORDS:,}, and does best with some hundred thousand. Give more --texts."
        )
        if not is_near and not self.steps:
            raise ListenersError(f"{message} To go on all the same, set --steps.")
        if self.ranks.rank == 0:
            self.say(message)

    def _announce(self, lessons: Lessons, start: Start, steps: int) -> None:
        """Say what the job will do, and refuse it if the disk is too small."""
        census, tensors = lessons.census, start.parts[1]
        self.say(f"Student: {start}. Steps: {steps:,}")
        gold = f", and {census.words - census.raw_words:,} in --train" * bool(self.train)
        self.say(f"Words: {census.raw_words:,} raw{gold}")
        for head in lessons.teachers.owners:
            if head not in lessons.heads:
                self.say(f"{head} stays as it is, and reads the student's imitation of its input")
            elif self.train:
                n_words = census.gold_words[head]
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
        (aside,) = (self.work / "aside").iterdir()
        with new_folder(self.output) as result:
            student.finish().to_disk(result)
            carry_licences(folders, result)
            teachers, saved = Teachers(folders, self.pipelines), Teachers([result], ["the student"])
            meta = own_meta(srsly.read_json(result / "meta.json"), files, student.start)
            meta["distillation"] = {
                "steps": steps,
                "new_heads": student.new_heads,
                "heads": report.score_heads(teachers, saved, aside, self.dev),
                "words_per_second": [
                    report.words_per_second(each.pipelines, aside) for each in (teachers, saved)
                ],
                "megabytes": [sum(map(megabytes, folders)), megabytes(result)],
            }
            srsly.write_json(result / "meta.json", meta)
        shutil.rmtree(self.work)
        return meta
