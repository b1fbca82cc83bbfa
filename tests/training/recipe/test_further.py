"""`listeners init --source` with a head that the source has."""

import numpy
import pytest
import spacy
from spacy.cli.train import train as spacy_train
from spacy.tokens import Doc, DocBin

from spacy_listeners import replace_listeners
from spacy_listeners.training.further import (
    Imitation,
    _among_unmarked_tags,
    _with_room_for_new_labels,
)

from ...support.commands import run
from ...support.corpus import examples
from ...support.heads import with_heads
from ...support.observing import same, vectors
from ...support.pipelines import build
from ...support.steps import adam, train

PETS = "dogs|B-PET visit|O York|O\n"


@pytest.fixture(scope="module")
def cities(bert):
    """A source whose `entity_tagger` knows only the label GPE."""
    train(source := build(bert, ["tagger", "entity_tagger"]), 40)
    assert [span.label_ for span in source("dogs visit York").ents] == ["GPE"]
    return source


@pytest.fixture
def further(tmp_path):
    """Trains a source further on a file, and gives the result and what `init` printed."""

    def run_both(source, name, content, *options, steps=4, rate=0.05, **overrides):
        source.to_disk(tmp_path / "source")
        (corpus := tmp_path / name).write_text(content)
        arguments = "--source", tmp_path / "source", "--train", corpus, "--dev", corpus
        printed = run("init", tmp_path / "a.cfg", *arguments, "--steps", steps, "-F", *options)
        overrides |= {"training.optimizer.learn_rate.initial_rate": rate}
        overrides.setdefault("training.eval_frequency", steps)
        spacy_train(tmp_path / "a.cfg", tmp_path / "out", overrides=overrides)
        return spacy.load(tmp_path / "out/model-best"), printed

    return run_both


def tiny(bert, tmp_path, corpus, *options, steps=30):
    """A pipeline from the two commands."""
    (tmp_path / "old.csv").write_text(corpus)
    arguments = "--train", tmp_path / "old.csv", "--dev", tmp_path / "old.csv", "--steps", steps
    run("init", tmp_path / "old.cfg", "--checkpoint", bert, *arguments, *options)
    overrides = {
        "training.optimizer.learn_rate.initial_rate": 0.05,
        "training.eval_frequency": steps,
    }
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


@pytest.mark.slow
def test_spacys_ner_keeps_the_entities_that_the_corpus_lacks(bert, further):
    train(source := build(bert, ["tagger", "ner"]), 40)
    assert [span.label_ for span in source("dogs visit York").ents] == ["GPE"]
    nlp, _ = further(source, "new.iob", PETS, steps=40)
    assert [span.label_ for span in nlp("dogs visit York").ents] == ["PET", "GPE"]
    assert same(vectors(nlp, "tagger"), vectors(source, "tagger"))


def test_the_score_comes_from_gold_only(cities, further):
    """Finding "York", as the source does, counts neither for nor against the head."""
    nlp, _ = further(cities, "new.iob", PETS, steps=20)
    assert [span.label_ for span in nlp("dogs visit York").ents] == ["PET", "GPE"]
    scores = nlp.meta["performance"]
    assert scores["ents_f"] == 1 and set(scores["ents_per_type"]) == {"PET"}
    assert same(vectors(nlp, "tagger"), vectors(cities, "tagger"))


def test_a_head_is_found_under_another_name(cities, further):
    nlp, printed = further(cities, "new.iob", PETS, "--pipeline", "ner", steps=1)
    assert "entity_tagger is trained further" in printed and nlp.pipe_names == cities.pipe_names


def test_a_config_of_the_last_release_still_trains(cities, further):
    """It has no `before_update`, and adds the source's entities to the development set too."""
    rehearse = {"@augmenters": "spacy-listeners.rehearse.v1", "source": "${paths.source}"}
    augmenter = rehearse | {"labels": {"entity_tagger": ["GPE"]}}
    old = {"training.before_update": None, "corpora.dev.augmenter": augmenter}
    nlp, _ = further(cities, "new.iob", PETS, steps=20, **old)
    assert [span.label_ for span in nlp("dogs visit York").ents] == ["PET", "GPE"]


def test_a_parser_and_a_tagger_keep_what_the_source_teaches_on_raw_text(bert, tmp_path, further):
    train(source := with_heads(bert, ["tagger", "parser"], dropout=0.0), 20, adam(0.005))
    (texts := tmp_path / "raw.txt").write_text("\n\n".join(each.text for each in examples(source)))
    rows = [("bread", "VERB", 0, "root"), ("won", "ADV", 1, "adv"), ("New", "ADJ", 2, "adj")]
    lines = [f"{i}\t{w}\t_\t_\t{t}\t_\t{h}\t{d}\t_\t_\n" for i, (w, t, h, d) in enumerate(rows, 1)]
    corpus = "new.conllu", "".join(lines) + "\n", "--texts", texts

    def kept_and_learned(**overrides):
        nlp, _ = further(source, *corpus, steps=20, rate=0.01, **overrides)
        old, new = nlp.evaluate(examples(nlp)), nlp.meta["performance"]
        return [min(each["dep_las"], each["tag_acc"]) for each in (old, new)]

    assert kept_and_learned() == [1, 1]
    assert kept_and_learned(**{"training.before_update": None})[0] < 0.9


def test_the_source_teaches_nothing_about_a_new_label():
    """The columns are "O", an old tag and a new one. The last row has no truth."""
    own, teacher = numpy.array([[[0.2, 0.2, 0.6]] * 2, [[0.8, 0.2, 0]] * 2])
    truths = numpy.array([[1.0, 0, 0], [0, 0, 0]])
    from_outside = _with_room_for_new_labels([0], own, truths, teacher.copy())
    assert numpy.allclose(from_outside, [[0.2, 0.2, 0.6], [0, 0, 0]])
    from_all = _with_room_for_new_labels(slice(None), own, truths, teacher.copy())
    assert numpy.allclose(from_all, [[0.32, 0.08, 0.6], [0, 0, 0]])


def test_gold_leaves_only_the_labels_that_it_lacks_to_the_source():
    """The columns are "O", a label that the corpus lacks, and one that it marks."""
    truths, teacher = numpy.eye(4, 3), numpy.array([[0.3, 0.2, 0.5]] * 4)
    targets = _among_unmarked_tags(numpy.array([True, True, False]), None, truths, teacher)
    assert numpy.allclose(targets, [[0.6, 0.4, 0], [0.6, 0.4, 0], [0, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize("overrides", [{}, {"training.eval_frequency": 50, "training.patience": 2}])
def test_the_best_model_is_never_the_untrained_start(cities, tmp_path, further, overrides):
    """The source is perfect on this corpus already, so no later step can score higher."""
    nlp, _ = further(cities, "new.iob", "dogs|O visit|O York|B-GPE\n", rate=0.5, **overrides)
    last = spacy.load(tmp_path / "out/model-last")
    assert same(vectors(nlp, "entity_tagger"), vectors(last, "entity_tagger"))
    assert not same(vectors(nlp, "entity_tagger"), vectors(cities, "entity_tagger"))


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


def test_raw_text_that_names_a_new_entity_is_not_imitated(cities, further, tmp_path, monkeypatch):
    (raw := tmp_path / "raw.txt").write_text("the Dogs eat\ncats eat fish\n")
    seen, swap = set(), Imitation._swapped
    monkeypatch.setattr(Imitation, "_swapped", lambda *a: seen.update(a[0].texts) or swap(*a))
    further(cities, "new.iob", PETS, "--pipeline", "ner", "--texts", raw, steps=2)
    assert [text for text, share in seen if not share] == ["cats eat fish"]


def test_a_head_that_was_trained_further_can_be_replaced(cities, further, tmp_path):
    further(cities, "new.iob", PETS, "--pipeline", "ner", steps=2)
    run("replace", tmp_path / "out/model-best", tmp_path / "own")
    assert "transformer" not in spacy.load(tmp_path / "own").pipe_names
