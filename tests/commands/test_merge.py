"""`listeners merge`."""

import pytest
import spacy

from spacy_listeners.listeners.component import shared_encoders

from ..support.commands import run
from ..support.observing import annotations, same, vectors
from ..support.pipelines import TEXTS
from ..support.steps import trained


@pytest.fixture(scope="module")
def folders(bert, other_bert, tmp_path_factory):
    """The tagger and the textcat are two parts of one pipeline. The others have own encoders."""
    root = tmp_path_factory.mktemp("sources")
    trained(bert, ["tagger", "textcat"]).to_disk(root / "both")
    sources = {
        "tagger": spacy.load(root / "both", exclude=["textcat"]),
        "textcat": spacy.load(root / "both", exclude=["tagger"]),
        "ner": trained(other_bert, ["ner"]),
        "second": trained(other_bert, ["tagger"]),
    }
    for i, (name, nlp) in enumerate(sources.items()):
        score = {"ner": "ents_f", "textcat": "cats_score"}.get(name, "tag_acc")
        nlp.meta.update(name=name, author=f"A{i}", license=f"L{i}", performance={score: i / 4})
        nlp.meta["sources"] = [{"name": f"corpus {i}"}]
        nlp.add_pipe("sentencizer")
        nlp.to_disk(root / name)
    return {name: root / name for name in sources}


def test_each_component_gives_what_it_gave_alone(folders, tmp_path):
    heads = ["tagger", "ner", "textcat"]
    text = run("merge", *(folders[head] for head in heads), "--output", tmp_path / "merged")
    assert "transformer as transformer_2" in text
    run("compact", tmp_path / "merged", tmp_path / "compact")
    for path in ("merged", "compact"):
        nlp = spacy.load(tmp_path / path)
        assert list(shared_encoders(nlp)) == ["transformer", "transformer_2"]
        assert nlp.get_pipe("transformer").listening_components == ["tagger", "textcat"]
        assert nlp.pipe_names.count("sentencizer") == 1
        for head in heads:
            assert same(vectors(nlp, head), vectors(spacy.load(folders[head]), head))
    meta = nlp.meta
    assert (meta["license"], meta["author"]) == ("L0 AND L2 AND L1", "A0, A2, A1")
    assert [each["name"] for each in meta["sources"]] == ["corpus 0", "corpus 2", "corpus 1"]
    assert meta["performance"] == {"tag_acc": 0, "ents_f": 0.5, "cats_score": 0.25}
    assert meta["merged"][1]["components"] == ["transformer_2", "ner", "sentencizer"]


def test_names_that_clash(folders, tmp_path):
    arguments = "merge", folders["tagger"], folders["second"], "--output", tmp_path / "out"
    run(*arguments, fails="both have a component 'tagger'. Add --rename")
    assert not list(tmp_path.iterdir())
    assert "⚠ tagger, tagger_2: another pipeline's" in run(*arguments, "--rename")
    nlp = spacy.load(tmp_path / "out", disable=["tagger"])
    assert annotations(nlp) == annotations(spacy.load(folders["second"]))
    assert [each["performance"]["tag_acc"] for each in nlp.meta["merged"]] == [0, 0.75]
    assert nlp.meta["performance"] == {}


def test_a_plain_pipeline_and_its_disabled_component(folders, tmp_path):
    plain = spacy.blank("en")
    plain.add_pipe("entity_ruler").add_patterns([{"label": "PET", "pattern": "cats"}])
    plain.disable_pipe("entity_ruler")
    plain.to_disk(tmp_path / "plain")
    run("merge", folders["tagger"], tmp_path / "plain", "--output", tmp_path / "out")
    nlp = spacy.load(tmp_path / "out")
    assert nlp.disabled == ["entity_ruler"]
    assert nlp.get_pipe("entity_ruler")(nlp(TEXTS[0])).ents[0].label_ == "PET"


@pytest.mark.parametrize("what", ["language 'en'.*'de'", "different spaCy tokenizers"])
def test_pipelines_that_cannot_be_merged(folders, what, tmp_path):
    other = spacy.blank("de" if "language" in what else "en")
    other.tokenizer.add_special_case("gimme", [{"ORTH": "gim"}, {"ORTH": "me"}])
    other.to_disk(tmp_path / "other")
    run("merge", folders["tagger"], tmp_path / "other", "-o", tmp_path / "out", fails=what)
    run("merge", folders["tagger"], "-o", tmp_path / "out", fails="at least two")
    assert [each.name for each in tmp_path.iterdir()] == ["other"]
