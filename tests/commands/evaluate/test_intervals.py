import numpy
import pytest

from spacy_listeners.commands.evaluate.intervals import Estimator

from ...support.simulation import SCENARIOS, coverage


@pytest.mark.parametrize("name", SCENARIOS)
def test_intervals_cover_the_truth(name):
    assert all(0.93 <= share <= 0.97 for share in coverage(*SCENARIOS[name], n_trials=1000))


def estimate(*sides):
    """Each side lists, for each document with one item, whether that item is right."""
    estimator = Estimator(len(sides))
    estimator.add(numpy.array([[(r, 1, 1) for r in each] for each in zip(*sides, strict=True)]))
    return estimator


def test_sixteen_of_sixteen_is_not_certainty():
    score = estimate([1] * 16).score(0)
    assert score["value"] == 1 and 0.75 < score["low"] < 0.85


def test_three_more_right_answers_prove_nothing():
    difference = estimate([1] * 100, [0] * 3 + [1] * 97).difference()
    assert difference["low"] < 0 < difference["value"] == pytest.approx(0.03)


def test_one_document_gives_no_interval():
    assert estimate([1]).score(0) == {"value": 1, "low": None, "high": None}
