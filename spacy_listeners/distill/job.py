"""A distillation job, from checking its inputs to writing the student."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import srsly

from ..data.manifest import Manifest, digest_all
from ..engine.origin import Parts
from ..errors import ListenersError
from ..files import check_new_folder, find_pipeline, megabytes, new_folder, recover
from ..training.ranks import Ranks
from . import phases, report
from .encoder import first_encoder
from .lessons import Census, Lessons, read_gold
from .student import Student
from .teachers import Teachers

FORMAT = 1
DIFFERENCES = {
    "pipelines": "other pipelines",
    "texts": "other --texts",
    "train": "another --train",
    "student": "another --student or --layers",
    "steps": "other --steps",
}
STUDENT_COPIES = 10
"""Two phases' checkpoints and one in writing, each with Adam's two moments, and the result."""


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
    ranks: Ranks
    say: Callable[[str], None]

    @property
    def work(self) -> Path:
        """The folder of lessons and checkpoints. It is deleted once the student is written."""
        return Path(f"{self.output.resolve()}.work")

    def run(self) -> dict[str, Any] | None:
        """Do what is left of the job. Rank 0 writes the student, and returns the report."""
        folders = list(map(find_pipeline, self.pipelines))
        for each in filter(None, [*folders, self.texts, self.train, self.dev]):
            check_new_folder(self.output, outside=each)
        student, census, steps = self._prepare(folders)
        phases.train(student, self.work, census, steps, self.ranks, self.say)
        if self.ranks.rank:
            return None
        with new_folder(self.output) as folder:
            student.finish().to_disk(folder)
            summary = self._report(folders, folder)
            meta: Any = srsly.read_json(folder / "meta.json")
            srsly.write_json(folder / "meta.json", meta | {"distillation": summary})
        shutil.rmtree(self.work)
        return summary

    def _prepare(self, folders: list[Path]) -> tuple[Student, Census, int]:
        """Check all inputs, and then write the lessons. The teachers' encoders end here."""
        teachers = Teachers(self.pipelines)
        parts, settings = first_encoder(teachers, self.student, self.layers)
        lessons = Lessons(self.work, teachers, self.texts, self.train)
        for _ in read_gold(self.dev, teachers, lessons.heads) if self.dev else ():
            pass  # A wrong --dev fails now, and not after the training.
        steps = self.steps or phases.default_steps(lessons.census, self.ranks)
        if self.ranks.rank == 0:
            self._announce(lessons, parts, steps)
            identity = {
                "pipelines": list(map(digest_all, folders)),
                "texts": digest_all(self.texts),
                "train": self.train and digest_all(self.train),
                "student": [self.student, self.layers],
                "steps": self.steps,
            }
            Manifest(self.work, FORMAT, DIFFERENCES).open(identity)
            recover(self.work)
        self.ranks.gather(None)
        if not self.work.exists():
            raise ListenersError(f"{self.work} is missing. Put --output on storage that all share.")
        lessons.write(self.ranks)
        return Student(teachers, parts, settings), lessons.census, steps

    def _announce(self, lessons: Lessons, parts: Parts, steps: int) -> None:
        """Say what the job will do, and refuse it if the disk is too small."""
        census, (config, tensors, _) = lessons.census, parts
        self.say(f"Student: depth {config.n_layers}, width {config.width}. Steps: {steps:,}")
        self.say(
            f"Words: {census.raw_words:,} raw, and {census.words - census.raw_words:,} in --train"
        )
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

    def _report(self, folders: list[Path], result: Path) -> dict[str, Any]:
        """Measure the student as it was saved."""
        teachers, student = Teachers(self.pipelines), Teachers([str(result)])
        (aside,) = (self.work / "aside").iterdir()
        return {
            "heads": report.score_heads(teachers, student, aside, self.dev),
            "words_per_second": [
                report.words_per_second(each.pipelines, aside) for each in (teachers, student)
            ],
            "megabytes": [sum(map(megabytes, folders)), megabytes(result)],
        }
