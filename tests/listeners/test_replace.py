"""Replacement and other copies."""

import copy
import pickle
import shutil

import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop
from thinc.api import Config

from spacy_listeners import ListenersError, ListenersWarning, replace_listeners

from ..support.cached import build, trained
from ..support.commands import training_config
from ..support.observing import annotations, same, vectors, weights
from ..support.pipelines import (
    PATHS,
    TEXTS,
    add_encoder,
    add_head,
    encoder,
    examples,
    initialize,
    listener,
)
from ..support.steps import adam, reload, train


def spacys(nlp, head):
    nlp.replace_listeners("transformer", head, PATHS)


both_ways = pytest.mark.parametrize("replace", [spacys, replace_listeners])
pickled = pytest.param(lambda thing: pickle.loads(pickle.dumps(thing)), id="pickle")


@both_ways
def test_the_copy_ignores_what_happens_to_the_shared_encoder(bert, replace):
    nlp = trained(bert, ["tagger", "senter"])
    before = vectors(nlp)
    replace(nlp, "tagger")
    assert nlp.get_pipe("transformer").listening_components == ["senter"]
    train(nlp, exclude=["tagger"])
    assert not same(vectors(nlp, "senter"), before)
    assert same(vectors(nlp), before)


def test_a_wrapper_sets_no_tensor(bert):
    nlp = trained(bert)
    spacys(nlp, "tagger")
    assert nlp(TEXTS[0], disable=["transformer"]).tensor.size == 0


def test_replacement_includes_a_step_that_was_still_owed(bert):
    nlp = build(bert, ["tagger", "senter"])
    train(nlp, exclude=["senter"])
    spacys(nlp, "tagger")
    assert same(weights(nlp, "tagger"), weights(nlp))


def test_sourcing_with_replace_listeners(bert, other_bert, tmp_path):
    source = trained(bert)
    source.to_disk(tmp_path / "source")
    config = training_config(
        tmp_path,
        build(other_bert, ["tagger", "ner"]),
        {"tagger": {"source": str(tmp_path / "source"), "replace_listeners": PATHS}},
        frozen_components=["tagger"],
    )
    (tmp_path / "out").mkdir()
    _, path = train_loop(init_nlp(config), tmp_path / "out")
    nlp = spacy.load(path)
    assert same(vectors(nlp), vectors(source))
    assert not same(weights(nlp), weights(build(other_bert)))


def test_initialize_after_replacement_reads_no_checkpoint(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "checkpoint")
    nlp = trained(folder)
    spacys(nlp, "tagger")
    before = weights(nlp)
    shutil.rmtree(folder)
    for each in (nlp, reload(nlp, tmp_path / "saved")):
        initialize(each)
        assert same(weights(each, "tagger"), before)


def test_a_wrapper_written_in_the_config(bert):
    nlp = spacy.blank("en")
    add_head(nlp, "tagger", encoder(bert, wrapped_listener=listener()))
    add_head(nlp, "senter", encoder(bert))
    initialize(nlp)
    assert same(vectors(nlp), vectors(build(bert)))
    train(nlp)
    for head in nlp.pipe_names:
        assert not same(weights(nlp, head), weights(build(bert)))


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_copies_of_a_pipeline(bert, duplicate, replaced):
    nlp = trained(bert, ["tagger", "parser"])
    if replaced:
        spacys(nlp, "tagger")
    before = vectors(nlp)
    twin = duplicate(nlp)
    assert annotations(twin) == annotations(nlp)
    train(twin)
    assert not same(vectors(twin), before)
    assert not same(weights(twin), weights(nlp))
    assert same(vectors(nlp), before)


@pytest.mark.parametrize("name", ["transformer", "tagger"])
@pytest.mark.parametrize("duplicate", [lambda model: model.copy(), copy.deepcopy, pickled])
def test_copies_of_a_model(bert, duplicate, name):
    nlp = trained(bert)
    if name == "tagger":
        spacys(nlp, "tagger")
    model = nlp.get_pipe(name).model
    docs = [nlp.make_doc(TEXTS[0])]
    before = model.predict(docs)[0]
    twin = duplicate(model)
    train(nlp)
    assert not same(model.predict(docs)[0], before)
    assert same(twin.predict(docs)[0], before)


def test_a_copied_head_listens_to_the_same_encoder(bert):
    nlp = trained(bert)
    layer = nlp.get_pipe("tagger").model.copy().layers[0]
    train(nlp)
    doc = nlp(TEXTS[0])
    with pytest.warns(ListenersWarning, match="trained on another encoder"):
        assert same(layer.predict([doc])[0], doc.tensor)


def test_original_and_copy_have_their_own_optimizer_state(bert):
    def run(exclude):
        nlp = trained(bert, ["tagger", "senter"], dropout=0.0)
        spacys(nlp, "tagger")
        train(nlp, sgd=adam(), exclude=exclude)
        return weights(nlp, "tagger")

    assert same(run([]), run(["transformer", "senter"]))


VARIABLES = """
[vars]

[vars.listener]
@architectures = "spacy-listeners.LastLayerListener.v1"

[nlp]
lang = "en"
pipeline = ["transformer", "tagger", "senter", "morphologizer", "parser"]

[components]

[components.transformer]
factory = "shared_encoder"

[components.transformer.model]
@architectures = "spacy-listeners.Transformer.v1"
family = "bert"
width = 32
n_layers = 1
n_heads = 2
tokenizer = ${paths.tokenizer}

[components.tagger]
factory = "tagger"

[components.tagger.model]
@architectures = "spacy.Tagger.v2"

[components.tagger.model.tok2vec]
@architectures = "spacy-listeners.LastLayerListener.v1"
width = ${components.transformer.model.width}

[components.senter]
factory = "senter"

[components.senter.model]
@architectures = "spacy.Tagger.v2"
tok2vec = ${vars.listener}

[components.morphologizer]
factory = "morphologizer"

[components.morphologizer.model]
@architectures = "spacy.Tagger.v2"
tok2vec = ${components.tagger.model.tok2vec}

[components.parser]
factory = "parser"
min_action_freq = 1

[components.parser.model]
@architectures = "spacy.TransitionBasedParser.v2"
hidden_width = ${components.transformer.model.width}

[components.parser.model.tok2vec]
@architectures = "spacy-listeners.LastLayerListener.v1"

[paths]
tokenizer = null
"""


@both_ways
def test_variables_do_not_dangle(bert, replace, tmp_path):
    config = Config().from_str(VARIABLES, interpolate=False)
    config["paths"]["tokenizer"] = bert
    nlp = initialize(spacy.util.load_model_from_config(config, auto_fill=True))
    train(nlp)
    expected = annotations(nlp)
    for head in nlp.pipe_names[1:]:
        replace(nlp, head)
        assert annotations(reload(nlp, tmp_path / head)) == expected
    nlp.remove_pipe("transformer")
    assert annotations(reload(nlp, tmp_path / "alone")) == expected


def custom_tagger(model, **encoders):
    nlp = spacy.blank("en")
    for name, checkpoint in encoders.items():
        add_encoder(nlp, checkpoint, name)
    nlp.add_pipe("tagger", config={"model": model})
    train(initialize(nlp))
    return nlp


def scores(nlp):
    docs = list(nlp.pipe(TEXTS[:1]))
    return nlp.get_pipe("tagger").model.predict(docs)[0]


def test_two_listeners_at_other_paths(bert, other_bert, tmp_path):
    layers = {"@architectures": "test.SumOfLayers.v1", "layers": listener("Layers", upstream="B")}
    model = {
        "@architectures": "test.TwoInputTagger.v1",
        "left": listener(upstream="A", width=32),
        "right": layers,
    }
    nlp = custom_tagger(model, A=bert, B=other_bert)
    before = scores(nlp)
    replace_listeners(nlp, "tagger", upstream="B")
    nlp.remove_pipe("B")
    assert same(scores(reload(nlp, tmp_path / "one")), before)
    replace_listeners(nlp, "tagger")
    nlp.remove_pipe("A")
    assert same(scores(reload(nlp, tmp_path / "none")), before)


def test_a_head_that_was_loaded_disabled(bert, tmp_path):
    source = trained(bert)
    nlp = reload(source, tmp_path / "shared", disable=["tagger"])
    nlp.enable_pipe("tagger")
    replace_listeners(nlp, "tagger")
    nlp.remove_pipe("transformer")
    assert annotations(reload(nlp, tmp_path / "alone")) == annotations(source)


def test_a_failed_replacement_changes_nothing(bert, other_bert):
    model = {
        "@architectures": "test.TwoInputTagger.v1",
        "left": listener(upstream="A"),
        "right": listener(upstream="B"),
    }
    nlp = custom_tagger(model, A=bert, B=other_bert)
    before = nlp.to_bytes()
    for name, message in [
        ("tagger", "`lora_rank` is 0"),
        ("A", "no listener"),
        ("x", "has: A"),
    ]:
        with pytest.raises(ListenersError, match=message):
            replace_listeners(nlp, name, lora_rank=0)
    assert nlp.to_bytes() == before
    assert nlp.get_pipe("A").listening_components == ["tagger"]


def test_spacys_method_refuses_a_nested_listener_before_any_change(bert):
    layers = {"@architectures": "test.SumOfLayers.v1", "layers": listener("Layers")}
    nlp = custom_tagger({"tok2vec": layers}, A=bert)
    before = nlp.to_bytes()
    with pytest.raises(ListenersError, match="spacy_listeners.replace_listeners"):
        nlp.replace_listeners("A", "tagger", ["model.tok2vec.layers"])
    assert nlp.to_bytes() == before


def test_resumed_training_of_a_replaced_parser(bert):
    nlp = trained(bert, ["parser"])
    spacys(nlp, "parser")
    nlp.update(examples(nlp), sgd=nlp.resume_training())
    assert not same(weights(nlp, "parser"), weights(nlp))
