import copy
import json
import pickle
import random
from pathlib import Path

import pytest
import spacy
import transformers
from spacy.training import Example

from spacy_listeners import replace_listeners
from spacy_listeners.encoder.pieces.trimming import _needed_to_spell
from spacy_listeners.errors import ListenersWarning
from spacy_listeners.listeners.layers.transformer import engines_in

from ...support.checkpoints import CHARS, WORDS
from ...support.commands import run, spacy_run, training_config
from ...support.corpus import examples
from ...support.observing import close, vectors
from ...support.pipelines import add_encoder, add_head, build
from ...support.steps import train

REQUIRED = {"bert": 5 + 2 * len(CHARS), "xlm-roberta": 6 + len(CHARS)}
"""The special pieces and the single characters of each tiny vocabulary."""


def splitter_of(nlp):
    return engines_in(nlp.get_pipe("transformer"))[0].snapshot.windower.splitter


def spelled(nlp, text):
    splitter = splitter_of(nlp)
    return [splitter.spell(id_) for id_ in splitter.encode_span(text)[0]]


@pytest.mark.parametrize("family", REQUIRED)
def test_the_corpus_keeps_its_vectors_and_nothing_becomes_unknown(checkpoint, family):
    size = REQUIRED[family] + 15
    whole, trimmed = build(checkpoint(family)), build(checkpoint(family), trim_to=size)
    assert splitter_of(trimmed).n_pieces == size < splitter_of(whole).n_pieces
    texts = [example.text for example in examples(whole)]
    assert close(vectors(trimmed, texts=texts), vectors(whole, texts=texts))
    assert len(spelled(trimmed, "price hello")) > len(spelled(whole, "price hello"))
    draw = random.Random(0)
    for _ in range(200):
        text = "".join(draw.choices([*WORDS, *CHARS, *" " * 20, "😀", "ж"], k=6))
        ours, theirs = ("".join(spelled(nlp, text)).replace("##", "") for nlp in (trimmed, whole))
        assert ours == theirs


def test_a_corpus_with_too_many_pieces_keeps_its_commonest(bert):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert, trim_to=REQUIRED["bert"] + 1)
    doc = nlp.make_doc("the hello price hello")
    nlp.initialize(lambda: [Example(doc, doc)])
    assert spelled(nlp, "hello the") == ["hello", "t", "##h", "##e"]


def test_a_piece_stays_if_single_characters_cannot_spell_it():
    pieces = ["a", "##a", "b", "aa", "ab", "##ab", "##aa", "ca", "##"]
    needed = _needed_to_spell(dict(enumerate(pieces)), "##")
    assert {pieces[id_] for id_ in needed} == {"a", "##a", "b", "ab", "##ab", "ca", "##"}


def test_spacy_train_also_keeps_the_pieces_of_raw_texts(bert, tmp_path):
    nlp = spacy.blank("en")
    add_encoder(nlp, bert, trim_to=REQUIRED["bert"] + 14)
    add_head(nlp, "tagger")
    (tmp_path / "raw.txt").write_text("hello price\n" * 9)
    config = training_config(tmp_path, nlp, max_steps=1)
    reader = {"@readers": "spacy.PlainTextCorpus.v1", "path": str(tmp_path / "raw.txt")}
    config["initialize"]["components"]["transformer"] = {"texts": reader}
    config.to_disk(tmp_path / "config.cfg")
    spacy_run("train", tmp_path / "config.cfg", "--output", tmp_path)
    loaded = spacy.load(tmp_path / "model-last")
    assert spelled(loaded, "hello fish old") == ["hello", "fish", "o", "##l", "##d"]


@pytest.mark.parametrize("family", REQUIRED)
def test_a_trimmed_encoder_is_saved_copied_and_exported(checkpoint, family, tmp_path):
    size = REQUIRED[family] + 15
    nlp = build(checkpoint(family), trim_to=size)
    train(nlp)
    expected = vectors(nlp)
    nlp.to_disk(tmp_path / "pipeline")
    run("export", tmp_path / "pipeline", tmp_path / "hf")
    model = transformers.AutoModel.from_pretrained(tmp_path / "hf")
    assert model.config.vocab_size == len(
        transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    )
    replaced = spacy.load(tmp_path / "pipeline")
    replace_listeners(replaced, "tagger")
    replaced.to_disk(tmp_path / "replaced")
    others = [copy.deepcopy(nlp), pickle.loads(pickle.dumps(nlp)), build(tmp_path / "hf")]
    for other in [*others, spacy.load(tmp_path / "replaced")]:
        assert splitter_of(other).n_pieces == size
        assert close(vectors(other), expected)


@pytest.mark.parametrize("family", ["roberta", "convbert"])
def test_other_kinds_stay_whole_with_a_warning(checkpoint, family):
    n_pieces = json.loads(Path(checkpoint(family), "config.json").read_text())["vocab_size"]
    with pytest.warns(ListenersWarning, match=f"keeps all {n_pieces} pieces"):
        assert splitter_of(build(checkpoint(family), trim_to=10)).n_pieces == n_pieces
