"""Evaluating a text classifier: its errors, its calibration, and what a threshold would give."""

from array import array
from collections.abc import Collection, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.pipeline import MultiLabel_TextCategorizer
from spacy.tokens import Doc

from ...heads.text_classifier.scoring import UNKNOWN, choose, is_classified, score_tables, truths_of
from .intervals import Counts
from .task import RIGHT, GoldDoc, TaskScorer

N_BINS = 10
N_THRESHOLDS = 1000


class CategoryScorer(TaskScorer):
    """Scores one classifier, which is ours or spaCy's.

    suffix: Ends the task's and the measure's name, to tell several classifiers apart.
    others: The labels of the pipeline's other classifiers, which are not this one's to find.
    precisions: The precisions to find thresholds for.
    """

    def __init__(
        self, suffix: str, pipe: Any, others: Collection[str], precisions: Sequence[float]
    ) -> None:
        super().__init__(f"categories{suffix}", set(pipe.labels))
        self.labels, self.cfg = list(pipe.labels), getattr(pipe, "cfg", {})
        is_stock_multilabel = isinstance(pipe, MultiLabel_TextCategorizer)
        self.multi_label = getattr(pipe, "is_multilabel", is_stock_multilabel)
        self.measure = ("cats_micro_f" if self.multi_label else "cats_accuracy") + suffix
        self.others, self.precisions = others, precisions
        # An exact area under the ROC curve needs every probability: 5 bytes a document and label.
        self._probabilities, self._truths = array("f"), array("b")

    def count(self, gold: GoldDoc, doc: Doc) -> dict[str, Counts]:
        cats = gold.doc.cats
        if not is_classified(cats, self.multi_label):
            return {}
        truths = truths_of(cats, self.labels, self.multi_label)
        unknown = [k for k, v in cats.items() if v and k not in self.known and k not in self.others]
        if not (self.multi_label or unknown or 1 in truths):
            return {}
        probabilities = [doc.cats.get(label, 0.0) for label in self.labels]
        self._probabilities.extend(probabilities)
        self._truths.extend(truths)
        if self.multi_label:
            self.outcomes.update((label, None, "unknown label") for label in unknown)
            return {self.measure: self._count_each_label(gold, probabilities, truths)}

        best = max(probabilities)
        predicted = self.labels[probabilities.index(best)]
        truth = self.labels[truths.index(1)] if 1 in truths else unknown[0]
        if truth == predicted:
            self.outcomes[truth, predicted, RIGHT] += 1
        else:
            # The less probable the file's label is, the more likely the file is wrong.
            outcome = truth, predicted, "wrong label" if 1 in truths else "unknown label"
            sureness = 1 - doc.cats.get(truth, 1)
            self.note_error(gold, (0, len(gold.text)), outcome, sureness, probability=best)
        return {self.measure: Counts(truth == predicted, 1, 1)}

    def answer(self, doc: Doc) -> list[str]:
        """The labels that the classifier gives at its own threshold. There may be none."""
        probabilities = numpy.array([[doc.cats.get(label, 0.0) for label in self.labels]])
        chosen = choose(probabilities, self.multi_label, self.cfg)
        chosen &= probabilities >= (self.cfg.get("threshold") or 0)
        return [self.labels[i] for i in numpy.flatnonzero(chosen)]

    def errors_by_threshold(self, gold: GoldDoc, doc: Doc) -> int:
        """1 if the threshold withholds a right answer, and -1 if no answer is the right one."""
        if self.multi_label or self.answer(doc) or not any(gold.doc.cats.values()):
            return 0
        true = [label for label in self.labels if gold.doc.cats.get(label)]
        return int(max(self.labels, key=doc.cats.__getitem__) in true) if true else -1

    def _count_each_label(self, gold: GoldDoc, probabilities: list, truths: list[int]) -> Counts:
        chosen = choose(numpy.array(probabilities), True, self.cfg) & (numpy.array(truths) >= 0)
        right = 0
        for i in numpy.flatnonzero(chosen | (numpy.array(truths) == 1)).tolist():
            label, probability = self.labels[i], probabilities[i]
            if chosen[i] and truths[i]:
                self.outcomes[label, label, RIGHT] += 1
                right += 1
            else:
                outcome = (label, None, "missed") if truths[i] else (None, label, "spurious")
                sureness = abs(truths[i] - probability)
                self.note_error(
                    gold, (0, len(gold.text)), outcome, sureness, probability=probability
                )
        return Counts(right, truths.count(1), int(chosen.sum()))

    def _tables(self) -> tuple[NDArray, NDArray]:
        """The probabilities and the truths, `[documents, labels]`."""
        shape = -1, len(self.labels)
        return numpy.reshape(self._probabilities, shape), numpy.reshape(self._truths, shape)

    def scores(self) -> dict[str, Any]:
        return score_tables(*self._tables(), self.labels, self.multi_label, self.cfg)

    def report(self) -> dict[str, Any]:
        """Adds what probabilities mean: of each label, or of exclusive classes only the best."""
        probabilities, truths = self._tables()
        judged = truths != UNKNOWN if self.multi_label else choose(probabilities, False, self.cfg)
        sure, is_right = probabilities[judged].astype(float), truths[judged] == 1
        curve = _coverage(sure, is_right, self.multi_label)
        thresholds = [
            {
                "target": target,
                "reached": next((p for p in curve if p["precision"] >= target), None),
            }
            for target in self.precisions
        ]
        own = self.cfg.get("threshold") or 0
        return super().report() | {
            "multi_label": self.multi_label,
            "calibration": calibration(sure, is_right),
            "coverage": list({each["coverage"]: each for each in reversed(curve)}.values()),
            "thresholds": thresholds,
            "own_threshold": next((each for each in curve if each["threshold"] >= own > 0), None),
        }


def calibration(probabilities: NDArray, is_right: NDArray) -> dict[str, Any]:
    """How often a prediction is right, in bins of its probability, and the mean gap (`error`)."""
    bins = (probabilities * N_BINS).astype(int).clip(0, N_BINS - 1)
    sizes, sums, rights = (numpy.bincount(bins, each) for each in (None, probabilities, is_right))
    rows = zip(sizes.tolist(), sums.tolist(), rights.tolist(), strict=True)
    return {
        "error": float(abs(sums - rights).sum() / len(bins)),
        "bins": [{"count": n, "probability": p / n, "right": r / n} for n, p, r in rows if n],
    }


def _coverage(probabilities: NDArray, is_right: NDArray, multi_label: bool) -> list[dict]:
    """For each threshold from 0 up, in thousandths: the precision and the coverage.

    Coverage is the share of documents that get an answer, or with `multi_label` the recall.
    """
    bins = (probabilities * N_THRESHOLDS).astype(int).clip(0, N_THRESHOLDS - 1)
    answers, rights = (numpy.bincount(bins, each)[::-1].cumsum()[::-1] for each in (None, is_right))
    covered = rights / max(rights[0], 1) if multi_label else answers / answers[0]
    return [
        {"threshold": i / N_THRESHOLDS, "precision": precision, "coverage": covered[i].item()}
        for i, precision in enumerate((rights / answers).tolist())
    ]
