"""The two phases of training, on the loop of `listeners train`.

In "match", the encoder learns to give the teachers' vectors. In "tune" it goes on with that, and
the heads learn too, from gold data and from their teachers. A student that doesn't start from a
teacher's encoder would take long to match it, and so spends all its steps on "tune".
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import fix_random_seed, get_array_module

from ...heads.kinds import Pace
from ...heads.token_network import FEATURE_WIDTH, SHAPE_ROWS
from ...listeners.configure import configure
from ...training.loop import Trainer
from ...training.ranks import Ranks
from ...training.recipe.schedule import FEWEST_STEPS, MOST_STEPS, Schedule
from ...training.saving import FILENAME, saved_job
from ...training.sharded import ShardedCorpus
from ...training.teaching import teach_distributions
from .lessons import Lesson, LessonCounts
from .progress import Meter
from .student import Student
from .teachers import ENCODER

BATCH_WORDS = 500
BATCHER = {
    "@batchers": "spacy.batch_by_words.v1",
    "size": BATCH_WORDS,
    "tolerance": 0.2,
    "discard_oversize": False,
}
"""Checkpoints record the batcher, so changing it would keep begun jobs from resuming."""
EPOCHS = 4
MATCH = Pace(heads_rate=1e-3, encoder_rate=1e-3, epochs=EPOCHS, suits_any_depth=True)
TUNE = Pace(heads_rate=5e-4, encoder_rate=5e-4, epochs=EPOCHS, suits_any_depth=True)
UNRELATED = Pace(heads_rate=2e-3, encoder_rate=5e-4, epochs=EPOCHS)
MATCH_SHARE = 0.5
VECTOR_WEIGHT = 10.0
"""The weight of a target's squared error, as a share of its variance, beside the heads' losses."""
FITTING_BATCHES, CHECKING_BATCHES = 24, 4
SHUFFLED_WORDS = 100_000
CHECKPOINT_EVERY = 200


def default_steps(counts: LessonCounts, ranks: Ranks) -> int:
    """A few passes over a small corpus, and at least one over any."""
    epoch = counts.words / BATCH_WORDS / ranks.size
    return round(max(min(EPOCHS * epoch, MOST_STEPS), epoch, FEWEST_STEPS))


def train(
    student: Student,
    folder: Path,
    counts: LessonCounts,
    steps: int,
    ranks: Ranks,
    say: Callable[[str], None],
) -> None:
    """Train from the lessons in `folder`, and go on from any checkpoints there."""
    nlp, config = student.nlp, student.nlp.config.copy()
    buffer = max(1, SHUFFLED_WORDS * counts.documents // counts.words)
    sample = _batches(nlp, folder / "train", buffer, FITTING_BATCHES)
    aside = _batches(nlp, folder / "aside", 0, None)
    for imitator in student.imitators:
        imitator.fit_map(sample)
    share, tuning = (MATCH_SHARE, TUNE) if student.is_near else (0, UNRELATED)
    n_matching = round(steps * share) if student.tuned else steps
    matching = replace(MATCH, suits_any_depth=student.is_near)
    phases = [
        ("match", matching, n_matching, []),
        ("tune", tuning, steps - n_matching, student.tuned),
    ]
    for seed, (name, pace, n_steps, heads) in enumerate(phases):
        if heads:
            student.hand_over(tuned=True, lessons=sample)
            fix_random_seed(0)
            for head in student.new_heads:
                _initialize(nlp, head, sum(sample, []), folder / name / FILENAME)
        if not n_steps:
            continue
        steps -= n_steps
        reader = {"@readers": "spacy-listeners.ShardedCorpus.v1", "buffer": buffer, "seed": seed}
        nlp.config["paths"].update(train=str(folder / "train"), dev=str(folder / "aside"))
        nlp.config["corpora"] = {k: reader | {"path": f"${{paths.{k}}}"} for k in ("train", "dev")}
        _set_schedule(student, pace, n_steps, heads)
        (folder / name).mkdir(exist_ok=True)
        trainer = Trainer(
            nlp,
            ranks,
            folder / name,
            examples_for=lambda head, batch: _examples(nlp, head, [eg.reference for eg in batch]),
            backpropagate=partial(_backpropagate, student, heads),
            evaluate=partial(_explained, student, aside[:CHECKING_BATCHES]),
            saves_pipelines=False,
        )
        if (folder / name / FILENAME).exists():
            trainer.resume(folder / name / FILENAME)
        title = "Training heads" if heads else "Matching vectors"
        trainer.train(partial(_logger, trainer, title, steps, say))
    nlp.config = config
    for head in student.new_heads:
        nlp.get_pipe(head).calibrate(_examples(nlp, head, sum(aside, [])))  # type: ignore[attr-defined]


def _initialize(nlp: Language, name: str, docs: list[Doc], checkpoint: Path) -> None:
    """Initialize a new head. In a job of release 0.1.3, a lemmatizer gets that release's edits."""
    head: Any = nlp.get_pipe(name)
    if checkpoint.exists() and head.cfg.get("attribute") == "lemma":
        sizes = saved_job(checkpoint)["sizes of weights"].items()
        tables = [size for key, size in sizes if key.startswith(f"{name}/") and key.endswith("/E")]
        head.spells_edits = [SHAPE_ROWS, FEATURE_WIDTH] in tables
    head.initialize(_examples(nlp, name, docs).copy, nlp=nlp)


def _set_schedule(student: Student, pace: Pace, n_steps: int, heads: list[str]) -> None:
    """Write one phase's rates and steps into the student's config, and freeze all other heads."""
    nlp, sizes = student.nlp, student.engine.snapshot.encoder.config
    factor = pace.rate_factor(sizes.width, sizes.n_layers)
    configure(nlp, ENCODER, dropout=0.0, learn_rate_factor=factor)
    last = max(1, n_steps - 1)
    schedule = Schedule(pace, last, last // 20, min(CHECKPOINT_EVERY, -(-last // 2)), BATCH_WORDS)
    learning = [ENCODER, *heads, *(each.name for each in student.imitators)]
    nlp.config["training"].update(
        schedule.to_config(),
        batcher=dict(BATCHER),
        patience=0,
        dropout=0.0,
        frozen_components=[each for each in nlp.pipe_names if each not in learning],
    )
    nlp.config["training"]["optimizer"]["use_averages"] = False


def _backpropagate(
    student: Student, heads: list[str], batch: list[Example], drop: float, losses: dict[str, float]
) -> None:
    """Add the gradients of the imitators and of these heads, for a batch of stored lessons."""
    nlp: Any = student.nlp
    docs = [example.reference for example in batch]
    nlp.get_pipe(ENCODER).update([Example(doc, doc) for doc in docs], losses=losses)
    for imitator in student.imitators:
        imitator.learn(docs, VECTOR_WEIGHT)
    lessons = list(map(Lesson.from_doc, docs))
    for head in heads:
        pipe, examples = nlp.get_pipe(head), [each.example_for(nlp, head) for each in lessons]
        if head in student.mentors:
            teach_distributions(pipe, examples, student.mentors[head], docs, _unless_gold_differs)
        else:
            pipe.update(examples, drop=drop, losses=losses)
    student.engine.end_batch()


def _unless_gold_differs(probabilities: Any, truths: Any, teacher: Any) -> Any:
    """The teacher's probabilities in the rows where its best label is true, and else the truths."""
    xp = get_array_module(truths)
    is_right = truths[xp.arange(len(truths)), teacher.argmax(axis=1)] == 1
    return xp.where(is_right[:, None], teacher, truths)


def _explained(student: Student, batches: list[list[Doc]]) -> tuple[float, dict[str, float]]:
    """A phase's score: the share of the teachers' vectors that the student reproduces."""
    return sum(each.explained(batches) for each in student.imitators) / len(student.imitators), {}


def _logger(trainer: Trainer, title: str, n_later: int, say: Callable, *_: Any) -> tuple:
    """A spaCy logger for one phase. `n_later` steps of the next phase count for the time left."""
    total, done = trainer.settings["max_steps"] + 1, trainer.progress.step
    if done:
        say(f"{title}: {done:,} of {total:,} steps are done already")
    meter = Meter(title, "steps", total, done, say)

    def log(info: dict[str, Any] | None) -> None:
        meter.add(1)
        if info:
            more = f". The student explains {info['score']:.1%} of the teachers' vectors"
            meter.report(more, n_later)

    return log, meter.close


def _batches(nlp: Language, folder: Path, buffer: int, n_batches: int | None) -> list[list[Doc]]:
    docs = ShardedCorpus(folder, buffer, 0).references(nlp)
    return list(islice(minibatch_by_words(docs, BATCH_WORDS), n_batches))


def _examples(nlp: Language, head: str, docs: list[Doc]) -> list[Example]:
    return [Lesson.from_doc(doc).example_for(nlp, head) for doc in docs]
