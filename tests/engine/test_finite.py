"""No value that isn't finite reaches the weights, a saved file or a result."""

import warnings

import numpy
import pytest
import spacy
import torch
from thinc.api import SGD, RAdam

from spacy_listeners import ListenersError, ListenersWarning, replace_listeners
from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.engine import saving

from ..support.cached import build, trained
from ..support.commands import run, training_config
from ..support.observing import annotations, same, shim_of, tensors, vectors, weights
from ..support.pipelines import TEXTS, add_encoder, examples, initialize
from ..support.steps import adam, reload, train


def poison(nlp, value=numpy.nan, when=lambda: True):
    """Put a bad value into the tagger's gradient and loss. Returns the cure."""
    tagger = nlp.get_pipe("tagger")
    get_loss = tagger.get_loss

    def bad_loss(*arguments):
        loss, gradients = get_loss(*arguments)
        if when():
            loss = gradients[0][0, 0] = value
        return loss, gradients

    tagger.get_loss = bad_loss
    return lambda: vars(tagger).pop("get_loss")


def head_weights(nlp):
    return nlp.get_pipe("tagger").model.get_ref("softmax").get_param("W")


def with_bad_weights(nlp, value):
    name = "layers.0.ffn.output.weight"
    shim_of(nlp).engine.assign({name: Weight(torch.full_like(tensors(nlp)[name], value))})
    return nlp


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["shared", "replaced", "frozen"])
@pytest.mark.parametrize(("make", "value"), [(adam, "nan"), (SGD, "inf"), (RAdam, "nan")])
def test_one_bad_batch_is_skipped_and_reported(bert, kind, make, value, tmp_path):
    nlp, optimizer = trained(bert, frozen=kind == "frozen"), make(0.01)
    owner = "tagger" if kind == "replaced" else "transformer"
    if kind == "replaced":
        replace_listeners(nlp, "tagger")
    before = weights(nlp, owner)
    cure = poison(nlp, float(value))
    with pytest.warns(ListenersWarning, match="not finite, so it was skipped"):
        (losses,) = train(nlp, 1, optimizer)
    assert same(weights(nlp, owner), before) and numpy.isfinite(losses["transformer"])
    cure()
    train(nlp, 2, optimizer)
    assert same(weights(nlp, owner), before) == (kind == "frozen")
    assert numpy.isfinite(head_weights(nlp)).all()
    assert annotations(reload(nlp, tmp_path)) == annotations(nlp)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_stops_if_it_keeps_happening(bert, frozen):
    nlp, turns = trained(bert, frozen=frozen), iter([True, False] * 10)
    poison(nlp, when=lambda: next(turns))
    with pytest.warns(ListenersWarning), pytest.raises(ListenersError, match="5 of.*learning rate"):
        train(nlp, 20)
    assert numpy.isfinite(vectors(nlp)).all() and numpy.isfinite(head_weights(nlp)).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*skipped")
@pytest.mark.parametrize("rate", [100.0, 1000.0, 1e30, float("nan")])
def test_a_rate_that_is_far_too_high(bert, rate):
    nlp = build(bert)
    try:
        train(nlp, 30, adam(rate))
    except ListenersError as error:
        assert "learn_rate" in str(error)
    else:
        assert rate == 100  # Its decay resets the weights at each step, so nothing overflows.
    assert all(tensor.isfinite().all() for tensor in tensors(nlp).values())
    assert numpy.isfinite(head_weights(nlp)).all()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_such_weights_are_not_served(bert, precision):
    nlp = with_bad_weights(trained(bert, precision=precision), numpy.nan)
    for action in (lambda: nlp(TEXTS[0]), lambda: train(nlp)):
        with pytest.raises(ListenersError, match="values that are not finite"):
            action()


def test_such_weights_are_not_saved_or_exported(bert, tmp_path, monkeypatch):
    nlp = trained(bert)
    good = weights(reload(nlp, tmp_path / "saved"))
    with_bad_weights(nlp, numpy.inf)
    for action in (nlp.to_bytes, lambda: nlp.to_disk(tmp_path / "saved")):
        with pytest.raises(ListenersError, match="layers.0.ffn.output.weight are not finite"):
            action()
    assert same(weights(spacy.load(tmp_path / "saved")), good)
    with monkeypatch.context() as patch:  # As an earlier release would have saved them.
        patch.setattr(saving, "check_weights", lambda weights: None)
        nlp.to_disk(tmp_path / "saved")
    run("export", tmp_path / "saved", tmp_path / "out", fails="not finite")
    run("compact", tmp_path / "saved", tmp_path / "out", "--precision", "int8", fails="not finite")


def test_such_a_head_is_not_saved_and_the_last_save_survives(bert, tmp_path):
    nlp = trained(bert)
    good = annotations(reload(nlp, tmp_path))
    head_weights(nlp)[0, 0] = numpy.nan
    for action in (nlp.to_bytes, lambda: nlp.to_disk(tmp_path)):
        with pytest.raises(ListenersError, match="parameters of 'tagger' are not finite"):
            action()
    assert annotations(spacy.load(tmp_path)) == good


def test_listeners_train_goes_on_after_a_bad_batch(bert, tmp_path):
    @spacy.registry.callbacks("test.poison_once.v1")
    def poison_once():
        turns = iter([False, True])
        return lambda nlp: poison(nlp, when=lambda: next(turns, False)) and nlp

    config = training_config(tmp_path, build(bert))
    config["initialize"]["after_init"] = {"@callbacks": "test.poison_once.v1"}
    config.to_disk(tmp_path / "config.cfg")
    with warnings.catch_warnings():
        warnings.simplefilter("always", ListenersWarning)
        assert "skipped" in run("train", tmp_path / "config.cfg", "--output", tmp_path / "out")
    nlp = spacy.load(tmp_path / "out/model-last")
    assert nlp.evaluate(examples(nlp))["tag_acc"] > 0.3


def test_the_nan_loss_of_a_component_without_a_listener_shows(bert):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert)
    nlp.add_pipe("tagger")
    poison(initialize(nlp))
    nlp.update(examples(nlp), losses=(losses := {}))
    assert numpy.isnan(losses["tagger"])


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("direct", [False, True])
def test_a_bad_gradient_does_not_move_a_head(bert, direct):
    nlp, optimizer = build(bert), adam()
    train(nlp, sgd=optimizer)
    before = head_weights(nlp).copy()
    poison(nlp)
    (nlp.get_pipe("tagger") if direct else nlp).update(examples(nlp), sgd=optimizer)
    assert same(head_weights(nlp), before)
