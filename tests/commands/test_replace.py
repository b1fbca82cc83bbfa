import pytest
import spacy
from spacy.training.initialize import init_nlp

from spacy_listeners.encoder.weights.weight import Weight
from spacy_listeners.engine.engine import Engine

from ..support.commands import run, write_corpus
from ..support.observing import annotations, same, vectors
from ..support.pipelines import add_head, initialize
from ..support.steps import trained

HEADS = ["tagger", "parser", "ner"]


@pytest.fixture(scope="module")
def source(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    nlp = trained(bert, [*HEADS, "senter"])
    nlp.disable_pipe("senter")
    nlp.config["training"].update(
        frozen_components=["parser"], annotating_components=["transformer"]
    )
    nlp.to_disk(folder)
    return folder


def test_all_heads_are_replaced_and_the_encoder_is_dropped(source, tmp_path):
    (tmp_path / "texts.txt").write_text("one line\n\ntwo")
    output = run("replace", source, tmp_path / "new", "--check", tmp_path / "texts.txt")
    assert "Removed transformer" in output
    nlp = spacy.load(tmp_path / "new")
    assert nlp.pipe_names == HEADS and nlp.disabled == ["senter"]
    assert annotations(nlp) == annotations(spacy.load(source))
    run("replace", tmp_path / "new", tmp_path / "again", fails="nothing to replace")


def test_an_encoder_that_is_still_needed_stays(source, tmp_path):
    run("replace", source, tmp_path / "some", "--heads", ",".join(HEADS))
    nlp = spacy.load(tmp_path / "some")
    nlp.enable_pipe("senter")
    assert same(vectors(nlp, "senter"), vectors(spacy.load(source)))
    run("replace", source, tmp_path / "kept", "--components.transformer.keep", "last-layer")
    assert spacy.load(tmp_path / "kept").pipe_names == ["transformer", *HEADS]


def test_only_the_chosen_heads_are_kept(source, tmp_path):
    run("replace", source, tmp_path / "new", "--heads", "tagger", "--only")
    nlp = spacy.load(tmp_path / "new")
    assert nlp.component_names == ["tagger"]
    assert same(vectors(nlp), vectors(spacy.load(source)))
    corpus = write_corpus(tmp_path / "corpus.spacy")
    nlp.config["paths"].update(train=corpus, dev=corpus)
    assert init_nlp(nlp.config).pipe_names == ["tagger"]


def test_it_says_when_a_dropped_component_mattered(bert, tmp_path):
    nlp = trained(bert)
    nlp.add_pipe("attribute_ruler").add([[{}]], {"TAG": "RULED"})
    nlp.to_disk(tmp_path / "source")
    output = run("replace", tmp_path / "source", tmp_path / "new", "--heads", "tagger", "--only")
    assert "Without attribute_ruler, the predictions of tagger differ" in output


def test_nothing_is_written_if_the_output_changes(bert, tmp_path, monkeypatch):
    nlp = trained(bert, [])
    add_head(nlp, "tagger")  # Untrained, it predicts one tag for any vectors.
    initialize(nlp).to_disk(tmp_path / "source")
    deepcopy = Engine.__deepcopy__

    def faulty_copy(engine, memo):
        copied = deepcopy(engine, memo)
        name, weight = [*copied.snapshot.encoder.weights.items()][-1]
        copied.assign({name: Weight(weight.tensor + 1)})
        return copied

    monkeypatch.setattr(Engine, "__deepcopy__", faulty_copy)
    run("replace", tmp_path / "source", tmp_path / "new", fails="tagger gave other output")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_mistakes(source, tmp_path):
    new = tmp_path / "new"
    run("replace", source, new, "--heads", "nre", fails="no component 'nre'")
    run("replace", source, new, "--heads", "transformer", fails="tagger, parser, ner")
    run("replace", source, new, "--only", fails="needs --heads")
    run("replace", source, source, fails="exists already")
    run("replace", source, source / "tagger" / "new", fails="lies within")
    run("replace", tmp_path / "absent", new, fails="Check the path")
    assert not list(tmp_path.iterdir())
