"""`listeners init --source` with a head that the source has."""

import pytest
import spacy
from spacy.cli.train import train as spacy_train
from spacy.tokens import Doc, DocBin

from spacy_listeners import replace_listeners

from ...support.commands import run
from ...support.observing import same, vectors
from ...support.pipelines import build
from ...support.steps import train


@pytest.fixture
def further(tmp_path):
    """Trains a source further on a file, and gives the result and what `init` printed."""

    def run_both(source, name, content, *options, steps=4):
        source.to_disk(tmp_path / "source")
        (corpus := tmp_path / name).write_text(content)
        arguments = "--source", tmp_path / "source", "--train", corpus, "--dev", corpus
        printed = run("init", tmp_path / "a.cfg", *arguments, "--steps", steps, *options)
        overrides = {"training.optimizer.learn_rate.initial_rate": 0.05}
        spacy_train(tmp_path / "a.cfg", tmp_path / "out", overrides=overrides)
        return spacy.load(tmp_path / "out/model-last"), printed

    return run_both


def tiny(bert, tmp_path, corpus, *options, steps=30):
    """A pipeline from the two commands."""
    (tmp_path / "old.csv").write_text(corpus)
    arguments = "--train", tmp_path / "old.csv", "--dev", tmp_path / "old.csv", "--steps", steps
    run("init", tmp_path / "old.cfg", "--checkpoint", bert, *arguments, *options)
    overrides = {"training.optimizer.learn_rate.initial_rate": 0.05}
    spacy_train(tmp_path / "old.cfg", tmp_path / "old", overrides=overrides)
    return spacy.load(tmp_path / "old/model-last")


@pytest.mark.parametrize("options", [[], ["--stock-heads"]], ids=["ours", "stock"])
def test_a_classifier_learns_a_label_from_a_file_with_only_that(bert, tmp_path, further, options):
    source = tiny(bert, tmp_path, "text,label\ncats,CAT\ndogs,DOG\nfish,FISH", *options)
    nlp, printed = further(source, "new.csv", "text,label\nYork,CITY\n", steps=30)
    assert "new labels: CITY. It keeps the 3 labels" in printed
    found = [max(doc.cats, key=doc.cats.get) for doc in nlp.pipe(["cats", "dogs", "fish", "York"])]
    assert found == ["CAT", "DOG", "FISH", "CITY"]
    arguments = "--source", tmp_path / "source", "--train", tmp_path / "new.csv", "--copy", "full"
    run("init", "-", *arguments, fails="would forget.*Leave out --copy")
    old, new = (each.get_pipe("textcat").model.layers[-1].get_param("W") for each in (source, nlp))
    assert same(new[:3], old) and same(vectors(nlp, "textcat"), vectors(source, "textcat"))


@pytest.mark.parametrize("head", ["entity_tagger", pytest.param("ner", marks=pytest.mark.slow)])
def test_entities_that_the_corpus_lacks_are_taught_from_the_source(bert, further, head):
    train(source := build(bert, ["tagger", head]), 40)
    assert [span.label_ for span in source("dogs visit York").ents] == ["GPE"]
    nlp, _ = further(source, "new.iob", "dogs|B-PET visit|O York|O\n", steps=40)
    assert [span.label_ for span in nlp("dogs visit York").ents] == ["PET", "GPE"]
    assert same(vectors(nlp, "tagger"), vectors(source, "tagger"))


def test_agreement_with_the_source_does_not_choose_the_best_model(bert, tmp_path):
    build(bert, ["entity_tagger"]).to_disk(source := tmp_path / "source")
    (tmp_path / "new.iob").write_text("dogs|B-PET visit|O York|O\n" * 3)
    run("init", tmp_path / "out.cfg", "--source", source, "--train", tmp_path / "new.iob")
    training = spacy.util.load_config(tmp_path / "out.cfg")["training"]
    assert training["score_weights"]["ents_f"] == 0 and not any(training["score_weights"].values())


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_lone_head_trains_the_encoder_that_it_has(bert, tmp_path, further, is_replaced):
    source = tiny(bert, tmp_path, "text,label\ncats,ANIMAL\nYork,PLACE", steps=2)
    if is_replaced:
        replace_listeners(source, "textcat")
        source.remove_pipe("transformer")
    nlp, _ = further(source, "new.csv", "text,label\ncats,ANIMAL\nYork,PLACE\nbig,SIZE")
    assert nlp.pipe_names == source.pipe_names and len(nlp("a").cats) == 3
    assert is_replaced or nlp.get_pipe("transformer").listening_components == ["textcat"]
    assert not same(vectors(nlp, "textcat"), vectors(source, "textcat"))


def test_mistakes(bert, tmp_path):
    build(bert, ["tagger", "textcat"]).to_disk(source := tmp_path / "source")
    DocBin(docs=[Doc(spacy.blank("en").vocab, ["a"], tags=["NEW"])]).to_disk(tmp_path / "a.spacy")
    (tmp_path / "a.csv").write_text("text,label\na,NEW")
    init = "init", "-", "--source", source, "--train"
    run(*init, tmp_path / "a.spacy", fails="cannot take the new labels NEW.*--checkpoint")
    run(*init, tmp_path / "a.csv", fails="would forget.*Add texts with every label")
    run(*init, tmp_path / "a.csv", "--checkpoint", bert, fails="no --checkpoint")
