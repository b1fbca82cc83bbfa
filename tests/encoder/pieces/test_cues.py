"""An uncased encoder with `cues` also reads capitals and whitespace."""

import numpy
import pytest
import spacy

from spacy_listeners import ListenersError, configure, get_output
from spacy_listeners.encoder.pieces.cues import FIRST_BIT, cues_of
from spacy_listeners.engine.plan import Plan, tokens_of

from ...support.commands import run
from ...support.corpus import examples
from ...support.observing import close, same, snapshot_of, vectors
from ...support.pipelines import build
from ...support.steps import reload, train

TEXTS = ["New York,\n\nthe CATS eat\nfish. " * 12, "A", " \n", "İ ß 中文"]


@pytest.fixture(scope="module")
def nlp(bert):
    nlp = build(bert, cues=True, dropout=0.0, piece_dropout=0.1)
    batch = examples(nlp)
    doc = nlp.make_doc(TEXTS[0][:30])
    train(nlp, 5, batch=[*batch, spacy.training.Example.from_dict(doc, {"tags": _tags(nlp, doc)})])
    return nlp


def _tags(nlp, doc):
    return [nlp.get_pipe("tagger").labels[0]] * len(doc)


def test_each_word_has_its_capitals_and_its_gap():
    doc = spacy.blank("en")("Éa  NATO, I\r\nleft\n \nnow")
    found = dict(zip([t.text for t in doc], cues_of(*tokens_of(doc)) >> FIRST_BIT, strict=True))
    words = {"Éa": 0b1, "NATO": 0b11, ",": 0b100, "I": 0b1, "left": 0b1000, "now": 0b11000}
    assert found == words | {" ": 0, "\r\n": 0, "\n \n": 0}


def test_before_training_the_output_is_the_checkpoints(bert):
    assert same(*(vectors(build(bert, cues=cues), texts=TEXTS) for cues in (True, False)))


@pytest.mark.parametrize("text", ["the Cats eat", "the\ncats eat", "the cats\n\neat"])
def test_after_training_the_encoder_tells_them_apart(nlp, text):
    is_word = [not token.is_space for token in nlp.make_doc(text)]
    found, plain = vectors(nlp, texts=[text])[is_word], vectors(nlp, texts=["the cats eat"])
    assert not close(found, plain, 1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.2)])
def test_c_and_torch_agree_after_saving(nlp, tmp_path, monkeypatch, precision, tolerance):
    native = reload(nlp, tmp_path, config={"components.transformer.model.precision": precision})
    monkeypatch.setenv("SPACY_LISTENERS_KERNEL", "none")
    on_torch = spacy.load(tmp_path)
    assert snapshot_of(native).encoder.kernel and not snapshot_of(on_torch).encoder.kernel
    assert close(vectors(native, texts=TEXTS), vectors(on_torch, texts=TEXTS), tolerance)


def test_a_hidden_piece_keeps_its_cues(nlp):
    windower = snapshot_of(nlp).windower
    plan = Plan([nlp.make_doc("New York")], windower, 100)
    hidden = plan.with_unknowns(plan.packs[0], 1.0)[1:-1]
    assert numpy.array_equal(hidden, [1 << FIRST_BIT | windower.splitter.unknown_id] * 2)


def test_kept_pieces_are_spelled(nlp, tmp_path):
    keeping = reload(nlp, tmp_path, config={"components.transformer.keep": "last-layer"})
    assert get_output(keeping("New York")).pieces == ["new", "york"]


def test_what_cannot_hold_cues_is_refused(nlp, checkpoint, tmp_path):
    with pytest.raises(ListenersError, match="cues = false"):
        build(checkpoint("deberta-v2"), cues=True)
    with pytest.raises(ListenersError, match="whole-text"):
        configure(reload(nlp, tmp_path / "a"), "transformer", pieces="raw-text")


def test_export_writes_the_encoder_without_its_cues_and_no_head(nlp, bert, tmp_path):
    nlp.to_disk(tmp_path / "a")
    said = run("export", tmp_path / "a", tmp_path / "b")
    assert "`cues` are left out" in said and "tagger: left out" in said
    assert len({file.stat().st_mode for file in (tmp_path / "b").iterdir()}) == 1
    run("export", tmp_path / "a", tmp_path / "e", "--component", "tagger", fails="no such model")
    assert close(*(vectors(each, texts=["the cats eat"]) for each in (nlp, build(tmp_path / "b"))))
    build(bert, ["entity_tagger"], cues=True).to_disk(tmp_path / "c")
    run("export", tmp_path / "c", tmp_path / "d", "--component", "entity_tagger", fails="cues =")
