"""A head stays with the weights that it learned with."""

import gc
import logging
import pickle
import weakref

import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop

from spacy_listeners import ListenersError, load_head, replace_listeners, save_head
from spacy_listeners.listeners.layers import link
from spacy_listeners.listeners.layers.find import listeners_of

from ..support import pipelines
from ..support.cached import build, trained
from ..support.commands import run, training_config
from ..support.observing import annotations, same, snapshot_of, vectors, weights
from ..support.pipelines import PATHS, examples
from ..support.steps import adam, reload, train


def only_entities(nlp):
    batch = []
    for example in examples(nlp):
        gold = Doc(nlp.vocab, [token.text for token in example.reference])
        gold.ents = [(each.label, each.start, each.end) for each in example.reference.ents]
        batch.append(Example(nlp.make_doc(gold.text), gold))
    return batch


def output(nlp, head="tagger"):
    """The head's scores, which show the smallest change in its encoder or in itself."""
    docs = list(map(nlp.make_doc, pipelines.TEXTS))
    return [scores.tolist() for scores in nlp.get_pipe(head).model.predict(docs)]


def has_own_encoder(nlp, head="tagger"):
    return listeners_of(nlp.get_pipe(head))[0].owns_engine


def lines(caplog):
    return [each.message for each in caplog.records if "keeps a copy" in each.message]


@pytest.fixture(scope="module")
def folder(bert, tmp_path_factory):
    trained(bert, ["tagger", "ner"]).to_disk(path := tmp_path_factory.mktemp("trained"))
    return path


@pytest.mark.parametrize("how", ["excluded", "disabled", "unannotated"])
def test_a_head_that_sits_out_keeps_its_output(bert, how, tmp_path, caplog):
    nlp, optimizer = build(bert, ["tagger", "ner"]), adam()
    train(nlp, sgd=optimizer)  # So the optimizer has momentum for the tagger.
    before, config = output(nlp), nlp.config.to_str()
    with nlp.select_pipes(disable=["tagger"] if how == "disabled" else []):
        batch = only_entities(nlp) if how == "unannotated" else None
        train(nlp, sgd=optimizer, batch=batch, exclude=["tagger"] if how == "excluded" else [])
    assert not same(vectors(nlp, "ner"), vectors(nlp))
    twin = spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())
    saved = reload(nlp, tmp_path / "apart")
    assert all(output(each) == before for each in (nlp, twin, saved))
    assert has_own_encoder(saved) and not has_own_encoder(saved, "ner")
    (line,) = lines(caplog)
    assert "'tagger'" in line and " MB" in line
    assert ("no annotation" if how == "unannotated" else "frozen, disabled or excluded") in line
    assert output(pickle.loads(pickle.dumps(nlp))) == before

    assert nlp.config.to_str() == config
    train(nlp, 1, optimizer)
    assert not has_own_encoder(reload(nlp, tmp_path / "rejoined"))
    assert output(saved.from_disk(tmp_path / "rejoined")) == output(nlp)


@pytest.mark.parametrize(
    "factory",
    ["morphologizer", "senter", "trainable_lemmatizer", "parser", "textcat", "classifier"],
)
def test_no_kind_of_head_learns_from_a_corpus_without_its_annotation(bert, factory):
    nlp = build(bert, ["ner"])
    if factory == "classifier":
        model = {"@architectures": "spacy-listeners.TextClassifier.v1", "exclusive_classes": True}
        pipelines.add_head(nlp, factory := "textcat", pipelines.listener("Document"), **model)
    else:
        pipelines.add_head(nlp, factory)
    train(pipelines.initialize(nlp), 2, optimizer := adam())
    model, docs = nlp.get_pipe(factory).model, [nlp.make_doc(pipelines.TEXTS[0])]

    def state():
        own = [node.get_param(name).tolist() for node in model.walk() for name in node.param_names]
        return own, listeners_of(model)[0].outer.predict(docs)[0].tolist()

    before = state()
    train(nlp, 2, optimizer, batch=only_entities(nlp))
    assert state() == before


def test_a_replaced_head_without_annotation_keeps_its_output(folder):
    nlp, optimizer = spacy.load(folder), adam()
    replace_listeners(nlp, "tagger")
    train(nlp, sgd=optimizer)
    before = output(nlp)
    train(nlp, sgd=optimizer, batch=only_entities(nlp))
    assert output(nlp) == before


def test_heads_that_take_turns_stay_on_one_encoder(folder, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(link, "LEAST_PATIENCE", 4)
    nlp, optimizer = spacy.load(folder), adam()
    tags, entities = {"batch": examples(nlp, only_tags=True)}, {"batch": only_entities(nlp)}
    for turn in [tags, entities] * 2:
        train(nlp, 1, optimizer, **turn)
    saved = reload(nlp, tmp_path)
    assert not (has_own_encoder(saved) or has_own_encoder(saved, "ner") or lines(caplog))

    train(nlp, 3, optimizer, **entities)  # Now the turns have clearly ended.
    before = output(nlp)
    train(nlp, 2, optimizer, **entities)
    assert output(nlp) == before


@pytest.mark.parametrize("how", ["excluded", "disabled", "another optimizer"])
def test_a_head_that_is_left_out_holds_though_it_came_back_before(folder, how):
    nlp, optimizer = spacy.load(folder), adam()
    for options in ({"exclude": ["tagger"]}, {}, {"batch": only_entities(nlp)}, {}):
        train(nlp, 1, optimizer, **options)
    before, encoder = output(nlp), weights(nlp)
    if how == "another optimizer":
        train(nlp, 2, adam(), only_entities(nlp))
    else:
        with nlp.select_pipes(disable=["tagger"] if how == "disabled" else []):
            train(nlp, 2, optimizer, exclude=["tagger"] if how == "excluded" else [])
    assert output(nlp) == before and not same(weights(nlp), encoder)


@pytest.mark.parametrize("grad_factor", [0.0, 1.0])
def test_no_copy_is_made_if_every_head_learns(bert, grad_factor, monkeypatch):
    nlp = spacy.blank("en")
    pipelines.add_encoder(nlp, bert)
    pipelines.add_head(nlp, "ner", use_upper=False)
    pipelines.add_head(nlp, "tagger", pipelines.listener(grad_factor=grad_factor))
    monkeypatch.delattr(type(nlp.get_pipe("transformer").engine), "copy_for")
    train(pipelines.initialize(nlp))
    assert not same(weights(nlp), weights(build(bert)))


def test_heads_share_their_copy_and_it_goes_when_they_rejoin(bert, passes):
    nlp = trained(bert, ["tagger", "senter", "ner"])
    first = weakref.ref(next(iter(snapshot_of(nlp).encoder.weights.values())))
    train(nlp, 2, exclude=["tagger", "senter"])
    passes.clear()
    annotations(nlp)
    assert len(passes) == 2 and first() is not None
    train(nlp, 1)
    gc.collect()
    assert first() is None


def test_averages_stay_with_the_head(bert, tmp_path):
    nlp, optimizer = build(bert, ["tagger", "ner"]), adam(use_averages=True)
    train(nlp, sgd=optimizer)
    with nlp.use_params(optimizer.averages):
        before = output(nlp)
    train(nlp, sgd=optimizer, exclude=["tagger"])
    with nlp.use_params(optimizer.averages):
        assert output(nlp) == output(reload(nlp, tmp_path)) == before


@pytest.mark.parametrize("way", ["ours", "spacy's", "file"])
def test_a_held_copy_is_what_gets_replaced_or_written(folder, way, tmp_path):
    nlp = spacy.load(folder)
    before = output(nlp)
    train(nlp, 1, exclude=["tagger"])
    if way == "file":
        save_head(nlp, "tagger", tmp_path / "head")
        load_head(nlp, tmp_path / "head")
    elif way == "ours":
        replace_listeners(nlp, "tagger")
    else:
        nlp.replace_listeners("transformer", "tagger", PATHS)
    assert has_own_encoder(nlp) and output(reload(nlp, tmp_path / "saved")) == before


def test_saving_refuses_a_held_copy_that_the_config_cannot_describe(bert, tmp_path):
    @spacy.registry.architectures("test.TaggerWithItsOwnListener.v1")
    def tagger():
        tok2vec = spacy.registry.resolve({"model": pipelines.listener()})["model"]
        return spacy.registry.architectures.get("spacy.Tagger.v2")(tok2vec)

    nlp = build(bert, ["ner"])
    nlp.add_pipe("tagger", config={"model": {"@architectures": "test.TaggerWithItsOwnListener.v1"}})
    train(pipelines.initialize(nlp), 2)
    before = output(reload(nlp, tmp_path))
    train(nlp, 1, exclude=["tagger"])
    for save in (nlp.to_bytes, lambda: nlp.to_disk(tmp_path)):
        with pytest.raises(ListenersError, match="'tagger'.*nothing was saved.*update the comp"):
            save()
    assert output(nlp) == output(spacy.load(tmp_path)) == before
    train(nlp, 1)
    assert output(reload(nlp, tmp_path)) == output(nlp) != before


def test_other_weights_are_loaded_under_a_head(bert, folder):
    nlp = trained(bert, ["tagger", "ner"], dropout=0.0)
    before = output(nlp)
    assert output(nlp.from_disk(folder, exclude=["tagger"])) == before


@pytest.mark.parametrize("command", ["spacy", "listeners"])
@pytest.mark.parametrize("how", ["frozen", "unannotated"])
def test_from_a_config(folder, command, how, tmp_path, caplog):
    source = spacy.load(folder)
    sourced = {name: {"source": str(folder)} for name in source.pipe_names}
    frozen = ["tagger"] if how == "frozen" else []
    config = training_config(tmp_path, source, sourced, frozen_components=frozen)
    if how == "unannotated":
        DocBin(docs=[each.y for each in only_entities(source)]).to_disk(config["paths"]["train"])
    (out := tmp_path / "out").mkdir()
    if command == "spacy":
        train_loop(init_nlp(config), out)
    else:
        config.to_disk(tmp_path / "config.cfg")
        run("train", tmp_path / "config.cfg", "--output", out)
    assert len(lines(caplog)) == 1
    if command == "listeners":
        run("train", tmp_path / "config.cfg", "-o", out, "--resume", "--training.max_steps", 6)
    nlp = spacy.load(out / "model-last")
    assert output(nlp) == output(source) and not same(weights(nlp), weights(source))


def test_a_job_resumes_with_a_copy_from_its_middle(folder, tmp_path):
    @spacy.registry.readers("test.entities_after_two_batches.v1")
    def reader():
        return lambda nlp: examples(nlp)[:2] + only_entities(nlp) * 2

    source = spacy.load(folder)
    config = training_config(tmp_path, source, max_epochs=-1, max_steps=3)
    config["corpora"]["train"] = {"@readers": "test.entities_after_two_batches.v1"}
    config["training"]["batcher"] = {"@batchers": "spacy.batch_by_sequence.v1", "size": 1}
    config.to_disk(tmp_path / "config.cfg")
    run("train", tmp_path / "config.cfg", "-o", out := tmp_path / "out")
    before = spacy.load(out / "model-last")
    run("train", tmp_path / "config.cfg", "-o", out, "--resume", "--training.max_steps", 6)
    after = spacy.load(out / "model-last")
    assert output(after) == output(before) and not same(weights(after), weights(before))


@pytest.mark.parametrize("beside", ["another", "narrower", "two", "none"])
def test_a_sourced_head_brings_its_weights(folder, checkpoint, other_bert, beside, tmp_path):
    source = spacy.load(folder)
    before = output(source)
    nlp = spacy.blank("en")
    if beside != "none":
        nlp = build(checkpoint("bert", hidden_size=16) if beside == "narrower" else other_bert, [])
    if beside == "two":
        pipelines.add_encoder(nlp, other_bert, "second", window=8).model.initialize()
    nlp.add_pipe("tagger", source=source)
    assert output(nlp) == output(source) == output(reload(nlp, tmp_path / "sourced")) == before
    assert not has_own_encoder(reload(source, tmp_path / "source"))

    train(nlp)
    assert has_own_encoder(nlp) == (beside != "another")
    assert output(reload(nlp, tmp_path / "trained")) == output(nlp) != before
    assert output(reload(source, tmp_path / "source")) == output(source)


@pytest.mark.parametrize("pipeline", [["tagger"], ["transformer", "tagger"]])
def test_a_head_is_sourced_in_a_config(folder, other_bert, pipeline, tmp_path):
    config = build(other_bert, []).config.copy()
    config["nlp"]["pipeline"] = pipeline
    config["components"]["tagger"] = {"source": str(folder)}
    nlp = spacy.util.load_model_from_config(config)
    with nlp.select_pipes(disable="tagger"):
        nlp.initialize()
    assert output(nlp) == output(reload(nlp, tmp_path)) == output(spacy.load(folder))


@pytest.mark.parametrize("encoder_first", [False, True])
def test_a_head_is_sourced_with_its_encoder_under_a_new_name(
    folder, other_bert, encoder_first, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    nlp, source = trained(other_bert, ["senter"]), spacy.load(folder)
    before = output(source), output(nlp, "senter")
    if not encoder_first:
        nlp.add_pipe("tagger", source=source)
    nlp.add_pipe("transformer", "theirs", source=source, first=True)
    if encoder_first:
        nlp.add_pipe("tagger", source=source)
    for each in (nlp, saved := reload(nlp, tmp_path)):
        assert (output(each), output(each, "senter")) == before
    assert saved.get_pipe("theirs").listening_components == ["tagger"] and not lines(caplog)
    train(pipelines.initialize(spacy.util.load_model_from_config(saved.config)), 1)


def test_a_head_finds_the_saved_copy_of_its_weights(bert, tmp_path):
    nlp = trained(bert)
    nlp.add_pipe("tagger", "again", source=reload(nlp, tmp_path / "first"))
    assert not has_own_encoder(reload(nlp, tmp_path / "second"), "again")


def test_both_listeners_of_a_head_stay(bert, other_bert, tmp_path):
    nlp = spacy.blank("en")
    pipelines.add_encoder(nlp, bert, "A")
    pipelines.add_encoder(nlp, other_bert, "B")
    sides = {"left": pipelines.listener(upstream="A"), "right": pipelines.listener(upstream="B")}
    nlp.add_pipe("tagger", config={"model": {"@architectures": "test.TwoInputTagger.v1", **sides}})
    pipelines.add_head(nlp, "senter", pipelines.listener(upstream="B"))
    train(pipelines.initialize(nlp))
    before = output(nlp)
    train(nlp, exclude=["tagger"])
    saved = reload(nlp, tmp_path)
    assert output(saved) == before
    assert [each.owns_engine for each in listeners_of(saved.get_pipe("tagger"))] == [False, True]
