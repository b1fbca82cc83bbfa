"""A classifier's scores, which the training log and `listeners evaluate` both report.

The scores have spaCy's keys. They differ from spaCy's in one way: an average over labels leaves out
the labels that don't occur, where spaCy counts 0 for each.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.scorer import PRFScore
from spacy.training import Example

UNKNOWN = -1
"""In a table of truths, where 1 is true and 0 is false: the document doesn't say."""


def score_categories(
    examples: Iterable[Example], *, labels: Sequence[str], multi_label: bool = False, **cfg: Any
) -> dict[str, Any]:
    """A spaCy scorer. It leaves out the documents that have no gold categories."""
    examples = [each for each in examples if is_classified(each.reference.cats, multi_label)]
    shape = len(examples), len(labels)
    found = [[each.predicted.cats.get(label, 0) for label in labels] for each in examples]
    truths = [truths_of(each.reference.cats, labels, multi_label) for each in examples]
    tables = numpy.reshape(found, shape), numpy.reshape(truths, shape)
    return score_tables(*tables, labels, multi_label, cfg)


def is_classified(cats: Mapping[str, float], multi_label: bool) -> bool:
    """Whether gold categories annotate a document. An exclusive class needs a true label."""
    return bool(cats) if multi_label else any(cats.values())


def truths_of(cats: Mapping[str, float], labels: Sequence[str], multi_label: bool) -> list[int]:
    """1, 0 or `UNKNOWN` for each label. Of exclusive classes, only the likeliest is true."""
    values = [cats.get(label) for label in labels]
    if multi_label:
        return [UNKNOWN if value is None else int(value > 0) for value in values]
    truths = [0] * len(labels)
    if best := max(filter(None, values), default=0):
        truths[values.index(best)] = 1
    return truths


def choose(probabilities: NDArray, multi_label: bool, cfg: Mapping[str, Any]) -> NDArray:
    """Which labels count as predicted, `[documents, labels]`.

    As in spaCy, the `threshold` in a component's `cfg` doesn't change exclusive classes' scores.
    """
    if multi_label:
        return probabilities >= (0.5 if cfg.get("threshold") is None else cfg["threshold"])
    return probabilities.argmax(axis=1, keepdims=True) == numpy.arange(probabilities.shape[1])


def score_tables(
    probabilities: NDArray,
    truths: NDArray,
    labels: Sequence[str],
    multi_label: bool,
    cfg: Mapping[str, Any],
) -> dict[str, Any]:
    """The scores for probabilities and truths, both `[documents, labels]`."""
    chosen = choose(probabilities, multi_label, cfg)
    by_label = dict(zip(labels, map(_count, chosen.T, truths.T), strict=True))
    micro = sum(by_label.values(), PRFScore())
    if not multi_label:  # A document whose label the classifier doesn't know is a miss too.
        micro.fn = micro.fp
    aucs = dict(zip(labels, map(_area_under_roc, probabilities.T, truths.T), strict=True))

    scores: dict[str, Any] = {}
    for key, value in micro.to_dict().items():
        scores[f"micro_{key}"] = value
        scores[f"macro_{key}"] = _mean([each.to_dict()[key] for each in by_label.values() if each])
    scores["macro_auc"] = _mean([auc for auc in aucs.values() if auc is not None])
    is_wrong = truths == ~chosen  # True and not chosen, or false and chosen.
    scores["accuracy"] = _mean((~is_wrong.any(axis=1)).tolist())
    scores["f_per_type"] = {label: each.to_dict() for label, each in by_label.items()}
    scores["auc_per_type"] = aucs
    if multi_label:
        headline = scores["macro_auc"], "macro AUC"
    elif len(labels) == 2 and (positive := cfg.get("positive_label")):
        headline = by_label[positive].fscore, f"F ({positive})"
    else:
        headline = scores["macro_f"], "macro F"
    scores["score"], scores["score_desc"] = headline
    return {f"cats_{key}": value for key, value in scores.items()}


def _count(chosen: NDArray, truths: NDArray) -> PRFScore:
    tp, fp = (int((truths[chosen] == value).sum()) for value in (1, 0))
    return PRFScore(tp=tp, fp=fp, fn=int((truths == 1).sum()) - tp)


def _area_under_roc(probabilities: NDArray, truths: NDArray) -> float | None:
    """The chance that a true case gets a higher probability than a false one. Ties count half."""
    true, false = probabilities[truths == 1], numpy.sort(probabilities[truths == 0])
    if not (len(true) and len(false)):
        return None
    beaten = false.searchsorted(true, "left") + false.searchsorted(true, "right")
    return float(beaten.mean() / 2 / len(false))


def _mean(values: list[float]) -> float:
    return sum(values) / max(len(values), 1)
