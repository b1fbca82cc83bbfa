"""Each of our heads treats a Doc as its counterpart in spaCy does."""

import pytest
import spacy
from spacy.cli.find_threshold import find_threshold
from spacy.tokens import Doc, DocBin, Span

from spacy_listeners import ListenersError

from ..support.corpus import examples
from ..support.heads import HEADS
from ..support.pipelines import add_encoder, build, initialize
from ..support.steps import adam, reload, train

COUNTERPARTS = {name: name for name in HEADS} | {"lemmatizer": "trainable_lemmatizer"}
WORDS = ["dogs", "visit", "York", "the", "cats", "eat"]


def presets(vocab):
    """For each kind of annotation: a Doc with values that no head predicts, and how to read it."""

    def tokens(attribute, **values):
        return Doc(vocab, WORDS, **values), lambda doc: [str(getattr(t, attribute)) for t in doc]

    def with_cats(**cats):
        doc = Doc(vocab, WORDS)
        doc.cats = dict(cats)
        return doc, lambda doc: {label: doc.cats.get(label) for label in cats}

    def with_entity(label):
        doc = Doc(vocab, WORDS)
        span = Span(doc, 2, 3, label, kb_id="Q9")
        doc.set_ents([span] * bool(label), blocked=[span] * (not label), default="missing")
        return doc, lambda doc: (doc[2].ent_iob_, doc[2].ent_type_, doc[2].ent_kb_id_)

    tree = {"heads": [0, 0, 2, 2, 4, 4], "deps": ["ROOT", "mine"] * 3}
    return {
        "tags": tokens("tag_", tags=["MINE"] * 6),
        "pos": tokens("pos_", pos=["SYM"] * 6),  # As Japanese's tokenizer sets them.
        "morphology": tokens("morph", morphs=["Mine=Yes"] * 6),
        "lemmas": tokens("lemma_", lemmas=["mine"] * 6),
        "starts": tokens("is_sent_start", sent_starts=[True, False] * 3),
        "arcs": tokens("dep_", **tree),
        "entity": with_entity("MINE"),
        "blocked": with_entity(""),
        "its categories": with_cats(PLACE=0.125),
        "other categories": with_cats(MINE=0.125),
    }


def overwritten(nlp, name):
    found = set()
    for kind, (doc, read) in presets(nlp.vocab).items():
        before = read(doc)
        if read(nlp.get_pipe(name)(nlp.get_pipe("transformer")(doc))) != before:
            found.add(kind)
    return found


@pytest.fixture(scope="module")
def stock(bert):
    return build(bert, list(COUNTERPARTS.values()))


def test_each_head_overwrites_what_its_counterpart_does(loaded, stock):
    ours = {name: overwritten(loaded, name) for name in HEADS}
    assert ours == {name: overwritten(stock, other) for name, other in COUNTERPARTS.items()}
    assert ours["parser"] == {"arcs"} and ours["textcat"] == {"its categories"}


def test_overwrite_means_what_it_means_in_spacy(saved, loaded, stock, monkeypatch):
    flipped = {"tagger": True, "morphologizer": False, "lemmatizer": True, "senter": True}
    nlp = spacy.load(saved, config={f"components.{n}.overwrite": v for n, v in flipped.items()})
    for name, value in flipped.items():
        other = stock.get_pipe(COUNTERPARTS[name])
        monkeypatch.setitem(vars(other) if name == "lemmatizer" else other.cfg, "overwrite", value)
        assert overwritten(loaded, name) != overwritten(nlp, name) == overwritten(stock, other.name)


@pytest.mark.parametrize("text", ["", " ", "the cats eat fish", "dogs visit York"])
def test_scores_go_through_json_even_if_there_are_none(loaded, text):
    doc = loaded(text)
    again = Doc(doc.vocab).from_json(doc.to_json(underscore=["score", "dep_score"]))
    assert [e._.score for e in again.ents] == [e._.score for e in doc.ents]
    assert [t._.dep_score for t in again] == [t._.dep_score for t in doc]


@pytest.fixture(scope="module")
def multilabel(bert):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert, dropout=0.0)
    nlp.add_pipe("text_classifier", "cats", config={"model": {"exclusive_classes": False}})
    train(initialize(nlp), 10, adam(0.005))
    return nlp


def test_find_threshold(multilabel, tmp_path):
    multilabel.to_disk(tmp_path / "model")
    DocBin(docs=[each.reference for each in examples(multilabel)]).to_disk(tmp_path / "dev.spacy")
    arguments = tmp_path / "model", tmp_path / "dev.spacy", "cats", "threshold", "cats_micro_f"
    assert find_threshold(*arguments, n_trials=3)[2] == {0: pytest.approx(2 / 3), 0.5: 1, 1: 0}


def test_the_threshold_that_was_set_last_holds(multilabel, loaded, tmp_path):
    assert loaded.get_pipe("textcat").cfg["threshold"] == 0
    nlp = reload(multilabel, tmp_path / "a", config={"components.cats.threshold": 0.3})
    assert nlp.get_pipe("cats").cfg["threshold"] == 0.3
    nlp.get_pipe("cats").cfg["threshold"] = 0.7
    assert reload(nlp, tmp_path / "b").get_pipe("cats").cfg["threshold"] == pytest.approx(0.7)
    with pytest.raises(ListenersError, match="from 0 to 1"):
        nlp.add_pipe("text_classifier", config={"threshold": 50})


def test_an_unlabelled_row_teaches_a_multilabel_classifier_nothing(multilabel):
    head, batch = multilabel.get_pipe("cats"), examples(multilabel)
    batch[0].reference.cats = {}
    assert head.update(batch)["cats"] == head.update(batch[1:])["cats"] > 0
