"""A score of 0.9 is right nine times in ten."""

import numpy
import pytest
import spacy
from spacy.tokens import Span

from spacy_listeners import load_head, save_head
from spacy_listeners.heads.calibration import fit_temperature, tempered

from ..support.commands import run
from ..support.corpus import examples
from ..support.heads import HEADS
from ..support.steps import adam, train

SCORED = ["ner", "textcat", "parser"]


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_fit_finds_the_temperature_that_made_the_data(temperature):
    generator = numpy.random.default_rng(0)
    true = generator.dirichlet([0.3] * 5, 5000)
    stated, is_right = tempered(true, 1 / temperature), generator.random(5000) < true.max(axis=1)
    found = fit_temperature(lambda each: (tempered(stated, each).max(axis=1), is_right))
    assert found == pytest.approx(temperature, rel=0.1)


def half_wrong(nlp):
    """The training texts, of which every other copy has other answers."""
    changed = examples(nlp)
    for gold in (example.reference for example in changed):
        gold.cats = {label: 1 - value for label, value in gold.cats.items()}
        gold.ents = [Span(gold, 1, 2, "GPE")]
        for token in gold:
            token.dep_ = "ROOT" if token.dep_ == "ROOT" else "dep"
    return (changed + examples(nlp)) * 10


def test_evaluating_after_training_calibrates_once(saved, tmp_path):
    def scores(nlp):
        doc = nlp(examples(nlp)[1].text)
        return [doc.ents[0]._.score, max(doc.cats.values()), doc[0]._.dep_score]

    nlp = spacy.load(saved, exclude=[name for name in HEADS if name not in SCORED])
    train(nlp, 1, adam(1e-5))
    before, arcs = scores(nlp), nlp("dogs visit York").to_json()["tokens"]
    nlp.evaluate(half_wrong(nlp))
    after = scores(nlp)
    assert min(before) > 0.9 > max(after)
    assert nlp("dogs visit York").to_json()["tokens"] == arcs
    nlp.evaluate(examples(nlp))  # It has not learned since.
    assert scores(nlp) == after

    nlp.to_disk(tmp_path / "whole")
    base = spacy.load(tmp_path / "whole", exclude=SCORED)
    for name in SCORED:
        save_head(nlp, name, tmp_path / "head")
        load_head(base, tmp_path / "head")
    assert scores(base) == pytest.approx(after)
    run("compact", tmp_path / "whole", tmp_path / "small", "--precision", "int8")
    assert scores(spacy.load(tmp_path / "small")) == pytest.approx(after, abs=0.02)
