"""Pipelines that the other plugins trained and saved: see fixtures/write_old.py."""

import json
import shutil
import sys
from collections import defaultdict

import numpy
import pytest
import spacy
from spacy.tokens import Doc
from spacy.util import fix_random_seed
from spacy.vocab import Vocab

from spacy_listeners import replace_listeners
from spacy_listeners.heads import agreement
from spacy_listeners.listeners.layers.find import listening
from spacy_listeners.listeners.layers.transformer import engines_in

from ..support.commands import run
from ..support.observing import annotations, close, same, vectors
from ..support.paths import FIXTURES, OLD
from ..support.steps import adam, reload, train


@pytest.fixture
def old(tmp_path):
    def unpack(name):
        shutil.unpack_archive(OLD[name], tmp_path, filter="data")
        return tmp_path / "pipeline", json.loads((tmp_path / "expected.json").read_text())

    return unpack


def edit(folder, old, new):
    config = folder / "config.cfg"
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


@pytest.mark.parametrize("name", OLD)
def test_same_output_then_replace_and_train(old, name, tmp_path):
    source, expected = old(name)
    run("import", source, tmp_path / "new", "--precision", "fp32")
    assert "transformers." not in (tmp_path / "new/config.cfg").read_text()
    nlp = spacy.load(tmp_path / "new")
    assert all(
        e.snapshot.encoder.config.layer_norm_eps for _, p in nlp.pipeline for e in engines_in(p)
    )
    texts = expected["texts"]
    for head, theirs in expected["vectors"].items():
        assert close(vectors(nlp, head, texts), numpy.concatenate(theirs), 1e-4)
    assert annotations(nlp, texts) == expected["docs"]

    for head, component in nlp.components:
        if listening(component):
            nlp.replace_listeners("transformer", head, ["model.tok2vec"])
    nlp = reload(nlp, tmp_path / "replaced", exclude=["transformer"])
    assert annotations(nlp, texts) == expected["docs"]
    before = vectors(nlp)
    train(nlp, 1)
    assert not close(vectors(nlp), before)


def test_other_components_and_requirements(old, tmp_path):
    source, _ = old("web-trf")
    run("import", source, tmp_path / "new")
    for file in ("attribute_ruler/patterns", "lemmatizer/lookups/lookups.bin", "parser/moves"):
        assert (tmp_path / "new" / file).read_bytes() == (source / file).read_bytes()
    nlp = spacy.load(tmp_path / "new")
    assert [line.split(">")[0] for line in nlp.meta["requirements"]] == ["spacy-listeners"]
    replace_listeners(nlp, "ner", lora_rank=2)
    before, shared = vectors(nlp, "ner"), vectors(nlp)
    losses, optimizer = [], adam()
    for _ in range(10):
        fix_random_seed(0)  # The ner's loss also depends on where it happens to cut documents.
        losses += train(nlp, 1, optimizer, exclude=set(nlp.pipe_names) - {"ner"})
    assert 0 < losses[-1]["ner"] < losses[0]["ner"]
    assert not close(vectors(nlp, "ner"), before) and same(vectors(nlp), shared)


def test_an_installed_pipeline_is_not_imported(old, tmp_path, monkeypatch):
    source, _ = old("characters")
    shutil.move(source, tmp_path / "site/xx_old/xx_old-1.0")
    (tmp_path / "site/xx_old/__init__.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    run("import", "xx_old", tmp_path / "new")
    assert spacy.load(tmp_path / "new")("the cats")[0].tag_
    assert "xx_old" not in sys.modules


@pytest.mark.parametrize(
    ("name", "before", "after", "message"),
    [
        ("characters", "torchscript = false", "torchscript = true", "torchscript"),
        ("characters", "spacy-curated-transformers.CharEncoder", "my.Pieces", "'my.Pieces.v1'"),
        ("characters", "stride = 8", "stride = 20", "skips text"),
        ("characters", "num_hidden_layers = 2", "num_hidden_layers = 4", "don't fit its config"),
        ("roberta", "strided_spans.v1", "sent_spans.v1", "sent_spans.v1"),
        ("roberta", "spacy-transformers.null_annotation_setter", "my.setter", "my.setter"),
        ("roberta", 'upstream = "*"', 'upstream = "other"', "upstream = 'other'"),
        ("roberta", "spacy.Tagger.v2", "my.Tagger.v1", "'tagger'.*--code"),
    ],
)
def test_refusals_write_nothing(old, tmp_path, name, before, after, message):
    source, _ = old(name)
    edit(source, before, after)
    run("import", source, tmp_path / "out/new", fails=message)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.filterwarnings("always")
def test_a_known_difference_is_reported(old, tmp_path):
    source, _ = old("albert")
    edit(source, "padding_idx = 0", "padding_idx = 3")
    assert "has the id of padding" in run("import", source, tmp_path / "new")


def test_damaged_source_and_bad_targets(old, tmp_path):
    source, _ = old("roberta")
    run("import", source, source / "new", fails="lies within")
    run("import", source, tmp_path, fails="exists already")
    run("import", tmp_path / "nowhere", tmp_path / "new", fails="neither a folder")
    run("import", FIXTURES / "format-1/pipeline", tmp_path / "new", fails="nothing to import")
    model = source / "transformer/model"
    model.write_bytes(model.read_bytes()[:-100])
    run("import", source, tmp_path / "new", fails="'transformer' cannot be converted")


def test_other_commands_point_to_import(old):
    run("inspect", old("wordpiece")[0], fails="`listeners import` first")


@pytest.mark.slow
def test_check_needs_the_old_plugin(old, tmp_path):
    source, _ = old("characters")  # Its plugin cannot be installed beside this one.
    (tmp_path / "texts.txt").write_text("the cats eat fish\n")
    run("import", source, tmp_path / "new", "--check", tmp_path / "texts.txt", fails="--python")
    assert not (tmp_path / "new").exists()


def test_check_reports_each_head(old, tmp_path, monkeypatch):
    """What the old plugin predicted stands in for its process, with one tag changed."""
    source, expected = old("roberta")

    def observe_in(python, pipeline, texts, code):
        if pipeline != str(source):
            return agreement.observe(spacy.load(pipeline), texts)
        docs = [Doc(Vocab()).from_json(each) for each in expected["docs"]]
        docs[0][0].tag_ = "OTHER"
        heads = {
            head: {name: [value for doc in docs for value in agreement.values(doc, name)]}
            for head, name in (("tagger", "token.tag"), ("ner", "token.ent_type"))
        }
        return {"heads": defaultdict(dict, heads), "seconds": 1.0}

    monkeypatch.setattr(agreement, "observe_in", observe_in)
    texts = tmp_path / "texts.jsonl"
    texts.write_text("\n".join(json.dumps({"text": text}) for text in expected["texts"]))
    output = run("import", source, tmp_path / "new", "--check", texts)
    rows = [line.split() for line in output.splitlines() if "%" in line]
    n_tokens = str(sum(len(each["tokens"]) for each in expected["docs"]))
    assert {row[1]: row[3:] for row in rows} == {
        "token.tag": ["1", "of", n_tokens],
        "token.ent_type": ["0", "of", n_tokens],
    }
    assert "Speed: " in output
