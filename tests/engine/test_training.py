"""Gradients reach the encoder, once and on time, and only when they should."""

import pytest
import spacy
from spacy.cli.debug_model import debug_model
from spacy.schemas import ConfigSchemaTraining
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop
from spacy.training.loop import train_while_improving
from thinc.api import SGD, Adam, Optimizer, RAdam

from ..support.cached import build, trained
from ..support.commands import training_config
from ..support.observing import close, same, vectors, weights
from ..support.pipelines import PATHS, add_encoder, add_head, examples, initialize, listener
from ..support.steps import adam, reload, train


def plain_sgd():
    return SGD(0.01, grad_clip=0.0, use_averages=False)


def run_loop(nlp, optimizer, batches, accumulate_gradient=1, exclude=(), annotating=()):
    steps = train_while_improving(
        nlp,
        optimizer,
        [(0, batch) for batch in batches],
        lambda: (0.0, {}),
        dropout=0.0,
        eval_frequency=100,
        accumulate_gradient=accumulate_gradient,
        patience=0,
        max_steps=0,
        exclude=exclude,
        annotating_components=annotating,
        before_update=None,
    )
    list(steps)


@pytest.mark.parametrize("silent", ["frozen", "disabled", "unannotated"])
def test_a_silent_last_head_loses_no_gradient(bert, silent):
    alone = build(bert, dropout=0.0)
    train(alone, batch=examples(alone, only_tags=True))
    nlp = build(bert, ["tagger", "ner"], dropout=0.0)
    if silent == "disabled":
        nlp.disable_pipe("ner")
    train(nlp, batch=examples(nlp, only_tags=True), exclude=["ner"] if silent == "frozen" else [])
    assert not same(weights(nlp), weights(build(bert)))
    assert same(weights(nlp), weights(alone))


@pytest.mark.parametrize("exclude", [[], ["senter"]])
def test_update_with_sgd_equals_the_training_loop(bert, exclude):
    def run(loop):
        nlp = build(bert, ["tagger", "morphologizer", "senter"])
        optimizer = adam([0.01, 0.002, 0.03, 0.5])
        batches = [examples(nlp)[i : i + 1] for i in range(3)]
        if loop:
            run_loop(nlp, optimizer, batches, exclude=exclude)
        else:
            for batch in batches:
                nlp.update(batch, sgd=optimizer, exclude=exclude)
                optimizer.step_schedules()
        return weights(nlp)

    assert same(run(loop=True), run(loop=False))


def test_accumulated_gradient_equals_one_batch(bert):
    def run(accumulate_gradient):
        nlp = build(bert, dropout=0.0)
        run_loop(nlp, plain_sgd(), [examples(nlp)[:3]] * 3, accumulate_gradient)
        return weights(nlp)

    assert not close(run(1), weights(build(bert)), 1e-3)
    assert close(run(3), run(1), 1e-6)


def test_gradients_of_heads_add_up_and_scale(bert):
    def change(*grad_factors):
        nlp = spacy.blank("en")
        add_encoder(nlp, bert, dropout=0.0)
        for i, factor in enumerate(grad_factors):
            add_head(nlp, "tagger", listener(grad_factor=factor), name=f"tagger{i}")
        train(initialize(nlp), 2, plain_sgd())  # A tagger's first gradient is zero.
        return weights(nlp) - weights(build(bert))

    one = change(1.0)
    assert abs(one).max() > 1e-4
    assert close(change(1.0, 0.5, 0.0), 1.5 * one, 1e-6)


@pytest.mark.parametrize("sourced", [False, True])
@pytest.mark.parametrize("annotating", [[], ["transformer"]])
def test_encoder_in_frozen_components(bert, sourced, annotating, tmp_path, passes):
    source = trained(bert) if sourced else build(bert)
    source.to_disk(tmp_path / "source")
    config = training_config(
        tmp_path,
        source,
        {"transformer": {"source": str(tmp_path / "source")}} if sourced else {},
        frozen_components=["transformer"],
        annotating_components=annotating,
        max_steps=20,
    )
    passes.clear()
    nlp, _ = train_loop(init_nlp(config))
    assert nlp.evaluate(examples(nlp))["tag_acc"] > 0.6
    assert not any(graph for _, graph in passes)
    assert same(weights(nlp), weights(source))


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("settings", [{"frozen": True}, {"tok2vec": listener(grad_factor=0)}])
def test_frozen_by_config(bert, settings, replaced, passes):
    nlp = build(bert, **settings)
    if replaced:
        nlp.replace_listeners("transformer", "tagger", PATHS)
    losses = train(nlp, sgd=adam(L2=0.1))
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert not any(graph for _, graph in passes)
    assert same(weights(nlp, "tagger" if replaced else "transformer"), weights(build(bert)))


def test_freezing_after_a_batch_was_left_open(bert):
    def run(frozen_steps):
        nlp = build(bert, ["tagger", "senter"])
        train(nlp, exclude=["senter"])
        train(nlp, frozen_steps, exclude=["transformer"])
        return weights(nlp)

    assert same(run(2), run(0))


@pytest.mark.parametrize("annotating", [["transformer"], ["tagger"], ["transformer", "tagger"]])
def test_annotating_components_change_nothing(bert, annotating, passes):
    def run(annotating):
        nlp = build(bert, ["tagger", "senter"])
        passes.clear()
        run_loop(nlp, adam(), [examples(nlp)] * 3, annotating=annotating)
        assert len(passes) == 3
        return weights(nlp)

    assert same(run(annotating), run([]))


def test_a_head_after_an_annotating_retokenizer_trains_the_encoder(bert):
    nlp = build(bert)
    ruler = nlp.add_pipe("entity_ruler", before="tagger")
    ruler.add_patterns([{"label": "X", "pattern": "very big"}, {"label": "X", "pattern": "a fish"}])
    nlp.add_pipe("merge_entities", before="tagger")
    train(nlp, batch=examples(nlp)[3:], annotates=["transformer", "entity_ruler", "merge_entities"])
    assert not same(weights(nlp), weights(build(bert)))


def test_fresh_encoder_learns_from_sourced_heads(bert, tmp_path):
    source = trained(bert)
    source.to_disk(tmp_path / "source")
    config = training_config(tmp_path, source, {"tagger": {"source": str(tmp_path / "source")}})
    nlp, _ = train_loop(init_nlp(config))
    assert not same(weights(nlp), weights(build(bert)))


@pytest.mark.parametrize("name", ["transformer", "tagger"])
def test_averages_are_used_and_restored(bert, name):
    nlp = build(bert)
    if name == "tagger":
        nlp.replace_listeners("transformer", "tagger", PATHS)
    optimizer = adam(use_averages=True)
    train(nlp, sgd=optimizer)
    current, features = weights(nlp, name), vectors(nlp)
    with nlp.use_params(optimizer.averages):
        assert not close(weights(nlp, name), current, 1e-3)
        assert not close(vectors(nlp), features, 1e-3)
    assert same(weights(nlp, name), current)
    assert same(vectors(nlp), features)


class Unfused(Optimizer):
    """A subclass, which is stepped by Thinc's own code."""


@pytest.mark.parametrize(
    "settings",
    [
        {"L2": 0.5, "grad_clip": 0.01},
        {"L2": 0.01, "L2_is_weight_decay": False, "grad_clip": 0.0},
        {"beta1": 0.5, "beta2": 0.7},
    ],
)
def test_fused_adam_equals_thincs(bert, settings, monkeypatch):
    monkeypatch.setattr("spacy_listeners.encoder.weights.adam.BLOCK", 37)

    def run(make):
        nlp = build(bert, dropout=0.0)
        # A large eps keeps rounding noise from deciding the direction of a step.
        optimizer = make([0.01, 0.02, 0.005, 0.01], eps=1e-3, use_averages=True, **settings)
        run_loop(nlp, optimizer, [examples(nlp)] * 4)
        with nlp.use_params(optimizer.averages):
            averaged = weights(nlp)
        return weights(nlp), averaged

    for fused, unfused in zip(run(Adam), run(Unfused), strict=True):
        assert close(fused, unfused)
        assert not close(fused, weights(build(bert)), 1e-3)


@pytest.mark.parametrize("make", [SGD, RAdam])
def test_other_optimizers(bert, make):
    nlp = build(bert)
    losses = train(nlp, 10, make(0.02))
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert not same(weights(nlp), weights(build(bert)))


@pytest.mark.parametrize(("dropout", "random"), [(None, True), (0.0, False), (0.3, True)])
def test_dropout_is_set_in_the_encoders_block(bert, dropout, random):
    nlp = build(bert, dropout=dropout)
    model = nlp.get_pipe("transformer").model
    docs = [nlp.make_doc("the cats eat fish")]
    assert close(model.begin_update(docs)[0][0], model.predict(docs)[0]) != random
    assert same(model.predict(docs)[0], model.predict(docs)[0])


def test_bf16_trains_and_saves_fp32(bert, tmp_path):
    nlp = build(bert, precision="bf16")
    exact = vectors(build(bert))
    assert close(vectors(nlp), exact, 0.1) and not close(vectors(nlp), exact)
    assert same(weights(nlp), weights(build(bert)))
    losses = train(nlp, 5)
    assert losses[-1]["tagger"] < losses[0]["tagger"]
    assert same(weights(reload(nlp, tmp_path)), weights(nlp))


@pytest.mark.parametrize("head", ["tagger", "parser"])
def test_debug_model(bert, head, tmp_path, capsys):
    config = training_config(tmp_path, build(bert, [head]))
    nlp = spacy.util.load_model_from_config(config)
    config = config.interpolate()
    training = spacy.registry.resolve(config["training"], schema=ConfigSchemaTraining)
    debug_model(config, training, nlp, nlp.get_pipe(head))
    assert "model looks good" in capsys.readouterr().out
