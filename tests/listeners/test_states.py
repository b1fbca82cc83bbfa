"""A head knows which state of its encoder it was trained with."""

import shutil
import threading

import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop

from spacy_listeners import ListenersError, ListenersWarning, configure, replace_listeners

from ..support.cached import build, trained
from ..support.commands import run, training_config
from ..support.observing import annotations, close, same, vectors, weights
from ..support.pipelines import PATHS, TEXTS, examples, listener
from ..support.steps import adam, reload, train


def mismatch(head):
    return pytest.warns(ListenersWarning, match=f"'{head}' was trained on another encoder")


def test_two_loads_of_one_frozen_checkpoint_are_one_state(bert, tmp_path):
    source, nlp = trained(bert, frozen=True), trained(bert, ["senter"], frozen=True)
    expected = vectors(source)
    nlp.add_pipe("tagger", source=reload(source, tmp_path / "source", vocab=nlp.vocab))
    assert same(vectors(nlp), expected) and annotations(nlp)
    config = nlp.config.copy()
    config["components"]["tagger"] = {"source": str(tmp_path / "source")}
    config.to_disk(tmp_path / "config.cfg")
    assert "⚠" not in run("inspect", tmp_path / "config.cfg")


@pytest.fixture
def mixed(bert, tmp_path):
    """A folder with the files of two saves, so that the head's weights are nowhere to be had."""
    nlp = trained(bert)
    nlp.to_disk(tmp_path / "early")
    train(nlp, 1)
    nlp.to_disk(tmp_path / "late")
    shutil.copy(tmp_path / "late/transformer/encoder.safetensors", tmp_path / "early/transformer")
    return tmp_path / "early"


def test_a_head_whose_weights_are_lost_warns_until_it_is_trained(mixed, tmp_path):
    nlp = spacy.load(mixed)
    with mismatch("tagger"):
        nlp(TEXTS[0])
    assert "'tagger' was trained on another" in run("inspect", mixed)
    train(nlp, 1)
    assert annotations(reload(nlp, tmp_path / "cured")) == annotations(nlp)


def test_replacement_keeps_a_mismatch_on_record(mixed, tmp_path):
    nlp = spacy.load(mixed)
    with mismatch("tagger"):
        replace_listeners(nlp, "tagger")
    with mismatch("tagger"):
        reload(nlp, tmp_path / "replaced", exclude=["transformer"])(TEXTS[0])


@pytest.mark.parametrize("ours", [False, True])
def test_averages_outlast_replacement(bert, ours):
    nlp = build(bert, ["tagger", "senter"], listener("ScalarWeighting"))
    optimizer = adam(use_averages=True)
    train(nlp, sgd=optimizer)
    with nlp.use_params(optimizer.averages):
        expected = vectors(nlp)
    if ours:
        replace_listeners(nlp, "tagger")
    else:
        nlp.replace_listeners("transformer", "tagger", PATHS)
    assert not close(vectors(nlp), expected, 1e-3)
    for _ in range(2):
        with nlp.use_params(optimizer.averages):
            assert same(vectors(nlp), expected)
        train(nlp, sgd=optimizer, exclude=["tagger"])


@pytest.mark.parametrize("owner", ["transformer", "tagger"])
def test_a_pending_gradient_outlasts_a_change_of_settings(bert, owner):
    def step(change):
        nlp, optimizer = trained(bert), adam()
        if owner == "tagger":
            replace_listeners(nlp, "tagger")
        nlp.update(examples(nlp), sgd=False)
        if change:
            configure(nlp, owner, **change)
            with pytest.raises(ListenersError, match="between an update and its step"):
                configure(nlp, owner, lora_rank=2)
        for _, pipe in nlp.pipeline:
            pipe.finish_update(optimizer)
        return weights(nlp, owner)

    expected = step({})
    assert not same(expected, weights(trained(bert)))
    for change in ({"piece_budget": 512}, {"precision": "int8"}, {"window": 30}):
        assert same(step(change), expected), change


def test_settings_inside_use_params(bert):
    nlp, optimizer = build(bert, lora_rank=2), adam(use_averages=True)
    train(nlp, sgd=optimizer)
    before = vectors(nlp)
    with nlp.use_params(optimizer.averages):
        with pytest.raises(ListenersError, match="inside `use_params`"):
            configure(nlp, "transformer", lora_rank=None)
        configure(nlp, "transformer", piece_budget=64)
    assert close(vectors(nlp), before)


@pytest.mark.parametrize("name", ["transformer", "tagger"])
def test_the_configure_callback_in_the_wrong_slot(bert, name, tmp_path):
    callback = {
        "@callbacks": "spacy-listeners.configure.v1",
        "components": {name: {"frozen": True}},
    }
    with pytest.raises(ListenersError, match=r"Move it .* to \[initialize.after_init\]"):
        train_loop(init_nlp(training_config(tmp_path, build(bert), before_update=callback)))


def test_a_copy_keeps_its_features_while_the_shared_encoder_changes(bert, monkeypatch):
    """The change comes at the worst moment: after the documents are planned."""
    from spacy_listeners.engine import snapshot as running

    nlp = trained(bert)
    replace_listeners(nlp, "tagger")
    expected, plan = vectors(nlp), running.Plan

    def plan_and_change(*arguments):
        thread = threading.Thread(target=lambda: configure(nlp, "transformer", precision="bf16"))
        thread.start()
        thread.join()
        return plan(*arguments)

    monkeypatch.setattr(running, "Plan", plan_and_change)
    assert same(vectors(nlp), expected)
