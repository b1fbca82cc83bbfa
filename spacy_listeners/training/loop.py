"""spaCy's training loop, with the gradients summed across ranks, and checkpoints to resume from."""

import copy
import random
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Corpus, Example, loop
from spacy.util import minibatch, registry, resolve_dot_names
from thinc.api import fix_random_seed

from ..errors import ListenersError
from ..files import recover
from ..heads.base import Head
from ..io.finding import is_linked
from ..listeners.replace import give_encoders_to_learners
from . import saving
from .corpora import files_of
from .parameters import Parameters, copy_from_first, parameters_of, sum_gradients
from .ranks import Ranks
from .sharded import ShardedCorpus

MAY_CHANGE = ("max_steps", "max_epochs", "patience", "eval_frequency", "logger")
"""The keys of `[training]` that can differ when a job is resumed."""
LABELLING_BATCH = 500


class Trainer:
    """One rank's part in training an initialized `nlp` by its config. Rank 0 saves to `output`."""

    def __init__(
        self,
        nlp: Language,
        ranks: Ranks,
        output: Path | None,
        *,
        examples_for: Callable[[str, list[Example]], list[Example]] = lambda head, batch: batch,
        backpropagate: Callable[[list[Example], float, dict[str, float]], None] | None = None,
        evaluate: Callable[[], tuple[float, dict[str, float]]] | None = None,
        saves_pipelines: bool = True,
    ) -> None:
        """The keyword arguments are for distillation.

        examples_for: Gives the examples that a head learns from a batch, to find its labels in.
        backpropagate: Replaces `nlp.update`. It takes a batch, the dropout and the losses.
        evaluate: Replaces `nlp.evaluate`. It gives the main score and all others.
        saves_pipelines: Whether to save `model-last` and `model-best` beside the checkpoint.
        """
        self.nlp, self.ranks, self.output = nlp, ranks, output
        self.backpropagate = backpropagate or self._update_pipeline
        self.examples_for, self.saves_pipelines = examples_for, saves_pipelines
        config = nlp.config.interpolate()
        self.settings = settings = registry.resolve(config["training"], schema=ConfigSchemaTraining)
        names = [settings["train_corpus"], settings["dev_corpus"]]
        self.corpus, dev_corpus = resolve_dot_names(config, names)
        files_of(dev_corpus)  # A wrong path fails before any training.
        weights = settings["score_weights"]
        self.evaluate = evaluate or loop.create_evaluation_callback(nlp, dev_corpus, weights)
        self.optimizer = settings["optimizer"]
        self.frozen = settings["frozen_components"]
        give_encoders_to_learners(nlp, self.frozen)
        seed = secrets.randbits(32) if settings["seed"] is None else settings["seed"]
        self.progress = saving.Progress(seed=ranks.gather(seed)[0])
        self.heads = [p for n, p in nlp.pipeline if isinstance(p, Head) and n not in self.frozen]
        self._add_labels()
        self.job = self._describe_job()
        for what, value in self.job.items():
            if what != "settings" and ranks.gather(value)[0] != value:
                raise ListenersError(
                    f"Rank {ranks.rank} has other {what} than rank 0. Give every node the same "
                    "config and the same corpus."
                )

    def _add_labels(self) -> None:
        """Give the heads all labels of the corpus, so that all ranks have the same."""
        if self.heads and isinstance(self.corpus, Corpus):  # A custom reader may be endless.
            for batch in minibatch(copy.copy(self.corpus)(self.nlp), LABELLING_BATCH):
                for head in self.heads:
                    head.add_labels_from(self.examples_for(head.name, batch))

    @property
    def parameters(self) -> Parameters:
        """The parameters of all components that are being trained, by name."""
        return parameters_of(self.nlp, self.frozen)

    def _describe_job(self) -> dict[str, Any]:
        """What must stay the same on resuming. An error message names a difference by its key."""
        config = {key: value for key, value in self.nlp.config.items() if key != "paths"}
        config["training"] = {k: v for k, v in config["training"].items() if k not in MAY_CHANGE}
        own: list[int] = []
        linked: list[int] = []  # Listed apart, because the first checkpoints lack these files.
        for file in files_of(self.corpus):
            behind_link = is_linked(file, self.corpus.path)
            (linked if behind_link else own).append(file.stat().st_size)
        return {
            "numbers of processes": self.ranks.size,
            "settings": config,
            "training data": own,
            "training data in linked folders": linked,
            "labels": dict(self.nlp.pipe_labels),
            "sizes of weights": {name: list(p.value.shape) for name, p in self.parameters.items()},
        }

    def resume(self, checkpoint: Path) -> None:
        """Take the weights, the optimizer's state and the progress from a checkpoint."""
        refitted = [head for head in self.heads if saving.fit_head_to(checkpoint, head)]
        self.progress = saving.read_checkpoint(
            checkpoint, self._describe_job(), self.nlp, self.parameters, self.optimizer
        )
        if refitted:
            self._add_labels()
            self.job = self._describe_job()
        for head in self.heads:
            head.needs_calibration = not head.keeps_temperature
        if self.heads and self.ranks.rank == 0:  # Evaluating fits the heads' temperatures again.
            with self.nlp.use_params(self.optimizer.averages):
                self.evaluate()

    def train(self, logger: Callable | None = None) -> None:
        """Train until `max_steps`, `max_epochs` or `patience`. `logger` replaces the config's."""
        nlp, ranks, progress, settings = self.nlp, self.ranks, self.progress, self.settings
        if len(set(ranks.gather(progress.step))) > 1:
            raise ListenersError(
                "The ranks found different checkpoints. Put --output on storage that all share."
            )
        copy_from_first(self.parameters, ranks)
        log, finalize = (lambda info: None), (lambda: None)
        if ranks.rank == 0:
            if self.output:
                recover(self.output)
            with nlp.select_pipes(disable=self.frozen):
                log, finalize = (logger or settings["logger"])(nlp, sys.stdout, sys.stderr)
        started = time.monotonic() - progress.seconds
        losses: dict[str, float] = {}
        for step, epoch, batch, dropout in self._steps():
            self._update(step, epoch, batch, dropout, losses)
            progress.step, progress.seconds = step + 1, int(time.monotonic() - started)
            if step % settings["eval_frequency"]:
                log(None)
            else:
                log(self._evaluate(step, epoch, losses))
                losses = {}
        finalize()
        self._save(is_best=False)
        ranks.gather(None)  # No rank reports success before the pipeline is saved.

    def _steps(self) -> Iterator[tuple[int, int, list[Example], float]]:
        """Yield the number, the epoch, this rank's batch and the dropout of each step to take.

        A resumed job first passes through the steps that it has taken, without their updates.
        That restores the position of the reader, the batcher and the schedules.
        """
        settings, progress = self.settings, self.progress
        batches = self._batches()
        dropout = settings["dropout"]
        for step, drop in enumerate(repeat(dropout) if isinstance(dropout, float) else dropout):
            if self._is_over():
                return
            fix_random_seed(seed_for(progress.seed, step))
            epoch, batch = next(batches, (0, []))
            n_words = sum(map(len, batch))
            epochs, words = zip(*self.ranks.gather((epoch, n_words)), strict=True)
            if not any(words):
                if step == 0:
                    raise ListenersError("The training corpus has no examples. Check its path.")
                return
            if step >= progress.step:
                progress.words += sum(words)
                fix_random_seed(seed_for(progress.seed, step, self.ranks.rank))
                yield step, max(epochs), batch, drop
            else:
                self.optimizer.step_schedules()

    def _batches(self) -> Iterator[tuple[int, list[Example]]]:
        """This rank's batches, each with its epoch. A rank may have fewer than another, or none."""
        ranks, batcher, n_epochs = self.ranks, self.settings["batcher"], self.settings["max_epochs"]
        if not isinstance(self.corpus, ShardedCorpus):
            # Every rank makes the same batches, because all have the same seed at each step.
            batches = loop.create_train_batches(self.nlp, self.corpus, batcher, n_epochs)
            while dealt := list(islice(batches, ranks.size)):
                yield from dealt[ranks.rank : ranks.rank + 1]
            return
        part = self.corpus.part(ranks.rank, ranks.size)
        for epoch in range(n_epochs) if n_epochs > 0 else count():
            batch: list[Example] = []
            for batch in batcher(part(self.nlp)):
                yield epoch, batch
            if not batch:
                yield epoch, []

    def _is_over(self) -> bool:
        last, patience = self.progress.step - 1, self.settings["patience"]
        return 0 < self.settings["max_steps"] <= last or (
            last >= 0 and 0 < patience <= last - self.progress.best_step
        )

    def _update(
        self, step: int, epoch: int, batch: list[Example], drop: float, losses: dict[str, float]
    ) -> None:
        """Take one optimizer step on the sum of all ranks' gradients, and add to `losses`."""
        nlp, settings = self.nlp, self.settings
        if settings["before_update"]:
            settings["before_update"](nlp, {"step": step, "epoch": epoch})
        for part in loop.subdivide_batch(batch, settings["accumulate_gradient"]):
            self.backpropagate(part, drop, losses)
        sum_gradients(self.parameters, self.ranks)
        # Step the heads before the encoder. Otherwise a head whose gradient came only from other
        # ranks would count as not having learned, and would keep a copy of the old encoder.
        for name, pipe in reversed(nlp.pipeline):
            trainable = getattr(pipe, "is_trainable", False)
            if name not in self.frozen and trainable and pipe.model not in (True, False, None):  # type: ignore[attr-defined]
                pipe.finish_update(self.optimizer)  # type: ignore[attr-defined]
        self.optimizer.step_schedules()

    def _update_pipeline(self, batch: list[Example], drop: float, losses: dict[str, float]) -> None:
        """Add a batch's gradients to all components, and its losses to `losses`."""
        options = {"exclude": self.frozen, "annotates": self.settings["annotating_components"]}
        self.nlp.update(batch, drop=drop, losses=losses, sgd=False, **options)  # type: ignore[arg-type]

    def _evaluate(self, step: int, epoch: int, losses: dict[str, float]) -> dict[str, Any]:
        """Evaluate and save on rank 0 while the others wait. Return the `info` for a logger."""
        nlp, progress = self.nlp, self.progress
        totals: Counter[str] = Counter(dict.fromkeys(nlp.pipe_names, 0))
        for each in self.ranks.gather(losses):
            totals.update(each)
        score = 0.0
        others: dict[str, float] = {}
        if self.ranks.rank == 0:
            with nlp.use_params(self.optimizer.averages):
                score, others = self.evaluate()
        progress.scores.append((float(self.ranks.gather(score)[0]), step))
        info = {
            "epoch": epoch,
            "step": step,
            "score": score,
            "other_scores": others,
            "losses": {name: loss for name, loss in totals.items() if name not in self.frozen},
            "checkpoints": progress.scores,
            "seconds": progress.seconds,
            "words": progress.words,
        }
        with nlp.select_pipes(disable=self.frozen):
            loop.update_meta(self.settings, nlp, info)
        progress.performance = nlp.meta["performance"]
        self._save(is_best=score == max(progress.scores)[0])
        return info | ({"output_path": str(self.output / "model-last")} if self.output else {})

    def _save(self, *, is_best: bool) -> None:
        """Save the pipelines and then the checkpoint, so a crash in between repeats the step."""
        if self.ranks.rank or self.output is None:
            return
        if self.saves_pipelines:
            self._save_pipelines(self.output, is_best=is_best)
        path = self.output / saving.FILENAME
        saving.write_checkpoint(
            path, self.job, self.progress, self.nlp, self.parameters, self.optimizer
        )

    def _save_pipelines(self, output: Path, *, is_best: bool) -> None:
        """Write `model-last`, and `model-best` if this is the best evaluation so far."""
        self.nlp.meta["performance"] = self.progress.performance
        with self.nlp.use_params(self.optimizer.averages):
            nlp = loop.create_before_to_disk_callback(self.settings["before_to_disk"])(self.nlp)
            for name in ["model-last", "model-best"] if is_best else ["model-last"]:
                nlp.to_disk(output / name)


def seed_for(*parts: object) -> int:
    """A 32-bit seed that depends only on the arguments, such as a job's seed and a step."""
    return random.Random(repr(parts)).getrandbits(32)
