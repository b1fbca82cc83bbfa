"""`listeners merge`."""

import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example

from spacy_listeners.listeners.component import shared_encoders
from spacy_listeners.words.factory import LEARNED

from ..support.commands import run
from ..support.observing import annotations, same, vectors
from ..support.pipelines import TEXTS, add_encoder, add_head, build, listener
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


@pytest.mark.parametrize("what", ["language 'en'.*'de'", "different tokenizers"])
def test_pipelines_that_cannot_be_merged(folders, what, tmp_path):
    other = spacy.blank("de" if "language" in what else "en")
    other.tokenizer.add_special_case("gimme", [{"ORTH": "gim"}, {"ORTH": "me"}])
    other.to_disk(tmp_path / "other")
    run("merge", folders["tagger"], tmp_path / "other", "-o", tmp_path / "out", fails=what)
    run("merge", folders["tagger"], "-o", tmp_path / "out", fails="at least two")
    assert [each.name for each in tmp_path.iterdir()] == ["other"]


@pytest.mark.parametrize("factory", ["text_classifier", "textcat"])
def test_classifiers_that_have_a_category_in_common(bert, factory, tmp_path):
    alone = []
    for name, label in ("topic", "PETS"), ("mood", "HAPPY"):
        nlp = build(bert, [])
        add_head(nlp, factory, listener("Document") if factory != "textcat" else None, name)
        gold = {"cats": {label: 1.0, "OTHER": 0.0}}
        batch = [Example.from_dict(nlp.make_doc(TEXTS[0]), gold)]
        nlp.initialize(lambda batch=batch: batch)
        for _ in name:
            nlp.update(batch)
        nlp.to_disk(tmp_path / name)
        alone.append(nlp(TEXTS[0]).cats)
    assert alone[0]["OTHER"] != alone[1]["OTHER"]
    arguments = "merge", tmp_path / "topic", tmp_path / "mood", "-o", tmp_path / "out"
    run(*arguments, fails="both have the category 'OTHER'.*Add --rename")
    assert "the category OTHER as OTHER_2" in run(*arguments, "--rename")
    alone[1]["OTHER_2"] = alone[1].pop("OTHER")
    assert spacy.load(tmp_path / "out")(TEXTS[0]).cats == alone[0] | alone[1]


def test_a_head_never_follows_another_pipelines_change_of_words(folders, tmp_path):
    joining = spacy.blank("en")
    joining.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "York City"}])
    joining.add_pipe("merge_entities")
    joining.to_disk(path := tmp_path / "joining")
    output = "-o", tmp_path / "out"
    run(
        "merge", path, folders["tagger"], *output, fails="'merge_entities'.*Name that pipeline last"
    )
    run("merge", folders["tagger"], path, *output)
    tags = [token.tag_ for token in spacy.load(folders["tagger"])(TEXTS[1])]
    assert [token.tag_ for token in spacy.load(tmp_path / "out")(TEXTS[1])][2:] == tags[3:]


def test_two_components_with_one_spans_key_are_named(tmp_path):
    for label in "AB":
        nlp = spacy.blank("en")
        nlp.add_pipe("span_ruler", label).add_patterns([{"label": label, "pattern": "cats"}])
        nlp.to_disk(tmp_path / label)
    assert "⚠ A, B: another" in run("merge", tmp_path / "A", tmp_path / "B", "-o", tmp_path / "out")


def test_a_learned_tokenizer_is_kept_and_must_be_the_same(bert, folders, tmp_path):
    words, text = ["cat", "s", "eat", "fish"], "cats eat fish"
    nlp = spacy.blank("en", config={"nlp": {"tokenizer": LEARNED}})
    gold = Doc(nlp.vocab, words, [False, True, True, False], tags=list("ABCD"))
    add_encoder(nlp, bert)
    add_head(nlp, "tagger")
    nlp.initialize(lambda: [Example(nlp.make_doc(text), gold)] * 30)
    nlp.to_disk(learned := tmp_path / "learned")
    run("compact", learned, tmp_path / "compact")
    run("replace", tmp_path / "compact", tmp_path / "replace")
    run("merge", tmp_path / "replace", learned, "--rename", "-o", tmp_path / "merge")
    assert [token.text for token in spacy.load(tmp_path / "merge")(text)] == words

    spacy.blank("en", config={"nlp": {"tokenizer": LEARNED}}).to_disk(tmp_path / "untaught")
    for other in (folders["ner"], tmp_path / "untaught"):
        run("merge", learned, other, "-o", tmp_path / "out", fails="different tokenizers")
