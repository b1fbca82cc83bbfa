"""The two phases of training, on the loop of `listeners train`.

In the first, the encoder learns to give the teachers' vectors. In the second it goes on with that,
while the heads learn with it from gold data and from their teachers. A student that is unrelated to
its teachers would take long to match them, and gains more from the second, so it has only that.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import fix_random_seed

from ...heads.kinds import Pace
from ...listeners.configure import configure
from ...training.loop import Trainer
from ...training.ranks import Ranks
from ...training.recipe.schedule import FEWEST_STEPS, MOST_STEPS, Schedule
from ...training.saving import FILENAME
from ...training.sharded import ShardedCorpus
from .lessons import Census, example_for
from .progress import Progress
from .student import Student
from .teachers import ENCODER

BATCH_WORDS = 500
BATCHER = {
    "@batchers": "spacy.batch_by_words.v1",
    "size": BATCH_WORDS,
    "tolerance": 0.2,
    "discard_oversize": False,
}
"""A job's checkpoint records it, so a job that has begun could not resume with another."""
EPOCHS = 4
MATCH = Pace(heads_rate=1e-3, encoder_rate=1e-3, epochs=EPOCHS)
TUNE = Pace(heads_rate=5e-4, encoder_rate=5e-4, epochs=EPOCHS)
UNRELATED = Pace(heads_rate=2e-3, encoder_rate=5e-4, epochs=EPOCHS)
MATCH_SHARE = 0.5
VECTOR_WEIGHT = 10.0
"""The weight of a target's squared error, as a share of its variance, beside the heads' losses."""
FITTING_BATCHES, CHECKING_BATCHES = 24, 4
SHUFFLED_WORDS = 100_000
CHECKPOINT_EVERY = 200


def default_steps(census: Census, ranks: Ranks) -> int:
    """A few passes over a small corpus, and at least one over any."""
    epoch = census.words / BATCH_WORDS / ranks.size
    return round(max(min(EPOCHS * epoch, MOST_STEPS), epoch, FEWEST_STEPS))


def train(
    student: Student,
    folder: Path,
    census: Census,
    steps: int,
    ranks: Ranks,
    say: Callable[[str], None],
) -> None:
    """Train from the lessons in `folder`, and go on from any checkpoints there."""
    nlp, config = student.nlp, student.nlp.config.copy()
    buffer = max(1, SHUFFLED_WORDS * census.documents // census.words)
    for imitator in student.imitators:
        imitator.fit_map(_batches(nlp, folder / "train", buffer, FITTING_BATCHES))
    share, tuning = (MATCH_SHARE, TUNE) if student.is_near else (0, UNRELATED)
    n_matching = round(steps * share) if student.tuned else steps
    phases = [("match", MATCH, n_matching, []), ("tune", tuning, steps - n_matching, student.tuned)]
    for seed, (name, pace, n_steps, heads) in enumerate(phases):
        if heads:
            lessons = list(_batches(nlp, folder / "train", buffer, FITTING_BATCHES))
            student.hand_over(tuned=True, lessons=lessons)
            fix_random_seed(0)
            for head in student.new_heads:
                pipe: Any = nlp.get_pipe(head)
                pipe.initialize(partial(_examples, nlp, head, lessons), nlp=nlp)
        if not n_steps:
            continue
        sizes = student.engine.snapshot.encoder.config
        depth = 1 if student.is_near else sizes.n_layers  # Its teacher's vectors keep it stable.
        configure(nlp, ENCODER, dropout=0.0, learn_rate_factor=pace.rate_factor(sizes.width, depth))
        steps -= n_steps
        last = max(1, n_steps - 1)
        schedule = Schedule(
            pace, last, last // 20, min(CHECKPOINT_EVERY, -(-last // 2)), BATCH_WORDS
        )
        learning = [ENCODER, *heads, *(each.name for each in student.imitators)]
        reader = {"@readers": "spacy-listeners.ShardedCorpus.v1", "buffer": buffer, "seed": seed}
        nlp.config["paths"].update(train=str(folder / "train"), dev=str(folder / "aside"))
        nlp.config["corpora"] = {k: reader | {"path": f"${{paths.{k}}}"} for k in ("train", "dev")}
        nlp.config["training"].update(
            schedule.to_config(),
            batcher=dict(BATCHER),
            patience=0,
            dropout=0.0,
            frozen_components=[each for each in nlp.pipe_names if each not in learning],
        )
        nlp.config["training"]["optimizer"]["use_averages"] = False
        (folder / name).mkdir(exist_ok=True)
        tutor = Tutor(student, heads, ranks, folder / name, steps, say)
        if (folder / name / FILENAME).exists():
            tutor.resume(folder / name / FILENAME)
        tutor.train()
    nlp.config = config
    aside = list(_batches(nlp, folder / "aside", 0, None))
    for head in student.new_heads:
        nlp.get_pipe(head).calibrate(_examples(nlp, head, aside))  # type: ignore[attr-defined]


class Tutor(Trainer):
    """Trains the imitators and these heads on lessons, and keeps only a checkpoint in `output`."""

    def __init__(
        self,
        student: Student,
        heads: list[str],
        ranks: Ranks,
        output: Path,
        n_later: int,
        say: Callable[[str], None],
    ) -> None:
        """n_later: The steps of the next phase, which count for the time left."""
        self.imitators, self.mentors = student.imitators, student.mentors
        self.pupils, self.n_later, self.say = heads, n_later, say
        super().__init__(student.nlp, ranks, output)
        self.evaluate = self._explained
        self.settings["logger"] = self._logger

    def examples_for(self, head: str, batch: list[Example]) -> list[Example]:
        return [example_for(example.reference, self.nlp, head) for example in batch]

    def backpropagate(self, batch: list[Example], drop: float, losses: dict[str, float]) -> None:
        nlp: Any = self.nlp
        lessons = [example.reference for example in batch]
        nlp.get_pipe(ENCODER).update([Example(each, each) for each in lessons], losses=losses)
        for imitator in self.imitators:
            imitator.learn(lessons, VECTOR_WEIGHT)
        for head in self.pupils:
            pipe, examples = nlp.get_pipe(head), self.examples_for(head, batch)
            if head in self.mentors:
                self.mentors[head].teach(pipe, lessons, examples)
            else:
                pipe.update(examples, drop=drop, losses=losses)
        nlp.get_pipe(ENCODER).engine.end_batch()

    def save_pipelines(self, output: Path, *, is_best: bool) -> None:
        """The student is written once, when it is finished."""

    def _explained(self) -> tuple[float, dict[str, float]]:
        aside = Path(self.nlp.config["paths"]["dev"])
        batches = list(_batches(self.nlp, aside, 0, CHECKING_BATCHES))
        return sum(each.explained(batches) for each in self.imitators) / len(self.imitators), {}

    def _logger(self, *_: Any) -> tuple[Callable, Callable]:
        title = "Training heads" if self.pupils else "Matching vectors"
        total, done = self.settings["max_steps"] + 1, self.progress.step
        if done:
            self.say(f"{title}: {done:,} of {total:,} steps are done already")
        progress = Progress(title, "steps", total, done, self.say)

        def log(info: dict[str, Any] | None) -> None:
            progress.add(1)
            if info:
                more = f". The student explains {info['score']:.1%} of the teachers' vectors"
                progress.report(more, self.n_later)

        return log, progress.close


def _batches(
    nlp: Language, folder: Path, buffer: int, n_batches: int | None
) -> Iterator[list[Doc]]:
    lessons = ShardedCorpus(folder, buffer, 0).references(nlp)
    return islice(minibatch_by_words(lessons, BATCH_WORDS), n_batches)


def _examples(nlp: Language, head: str, batches: list[list[Doc]]) -> list[Example]:
    return [example_for(lesson, nlp, head) for batch in batches for lesson in batch]
