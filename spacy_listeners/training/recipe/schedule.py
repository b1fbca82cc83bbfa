"""How long to train, in what batches and at what rates."""

import math
from dataclasses import dataclass
from typing import Any

from ...heads.kinds import Pace
from ...io.sentences import DOCUMENT_WORDS
from .survey import Survey

BATCH_WORDS = 1000
"""The words in a batch for a large corpus."""
SMALLEST_BATCH_WORDS = 100
BATCHES_PER_EPOCH = 200
BATCH_DOCUMENTS = 8
"""A classifier gets one label from a document, however long. A batch with one label only teaches
the encoder to give that label to everything, so a batch has room for this many documents."""
WORDS_AT_ONCE = 2000
"""A larger batch goes through the encoder in parts, which bounds the memory."""
FEWEST_STEPS, MOST_STEPS = 100, 20_000
MANY_EPOCHS = 5
"""A longer training could learn its corpus by heart, so it gets the pace's `piece_dropout`."""


@dataclass(frozen=True)
class Schedule:
    pace: Pace
    steps: int
    warmup_steps: int
    eval_frequency: int
    batch_words: int
    piece_dropout: float = 0.0

    def to_config(self) -> dict[str, Any]:
        """The settings of the `[training]` block that the schedule decides."""
        return {
            "max_steps": self.steps,
            "eval_frequency": self.eval_frequency,
            "patience": 0,  # The rate falls to zero at the end, so stopping early only loses.
            "accumulate_gradient": min(BATCH_DOCUMENTS, -(-self.batch_words // WORDS_AT_ONCE)),
            "batcher": {
                "@batchers": "spacy-listeners.batch_by_words.v1",
                "size": self.batch_words,
                "tolerance": 0.2,
                "min_documents": BATCH_DOCUMENTS,
            },
            "optimizer": {
                "@optimizers": "Adam.v1",
                "learn_rate": {
                    "@schedules": "warmup_linear.v1",
                    "initial_rate": self.pace.heads_rate,
                    "warmup_steps": self.warmup_steps,
                    # `spacy assemble` and `debug data` cannot resolve a variable here.
                    "total_steps": self.steps + 1,
                },
            },
        }


def fit_schedule(pace: Pace, survey: Survey, classifies: bool, steps: int | None) -> Schedule:
    """The schedule for a corpus. If `steps` is `None`, training runs for the pace's epochs."""
    words = min(max(survey.n_words // BATCHES_PER_EPOCH, SMALLEST_BATCH_WORDS), BATCH_WORDS)
    words = max(words, min(survey.longest_document, DOCUMENT_WORDS))
    if classifies and survey.n_classified_docs:
        words = max(words, BATCH_DOCUMENTS * survey.n_classified_words // survey.n_classified_docs)
    if steps is None:
        epoch = survey.n_words / words
        wanted = max(min(pace.epochs * epoch, MOST_STEPS), epoch, FEWEST_STEPS)
        # A multiple of the epochs lets `_evaluate_every` give one evaluation for each epoch.
        steps = pace.epochs * math.ceil(wanted / pace.epochs)
    dropout = pace.piece_dropout if steps * words > MANY_EPOCHS * survey.n_words else 0.0
    warmup_steps, eval_frequency = min(steps // 10, 1000), _evaluate_every(steps, pace.epochs)
    return Schedule(pace, steps, warmup_steps, eval_frequency, words, dropout)


def _evaluate_every(steps: int, times: int) -> int:
    """The steps between evaluations, for about `times` of them, and one at the last step.

    `model-best` can only come from a step that is evaluated.
    """
    counts = (count for count in range(1, 2 * times + 1) if steps % count == 0)
    return steps // min(counts, key=lambda count: abs(count - times))
