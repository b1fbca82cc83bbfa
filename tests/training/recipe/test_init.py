import re
import shutil

import pytest
import spacy
from spacy.cli.train import train as spacy_train

from spacy_listeners import replace_listeners
from spacy_listeners.heads.kinds import kinds_by_name
from spacy_listeners.training.recipe.encoders import DEFAULT_COPY

from ...support.commands import run, write_corpus
from ...support.observing import same, tensors, vectors, weights
from ...support.pipelines import build, knowledge_base
from ...support.steps import trained


def train_config(folder, steps=2, copies=4, **overrides):
    corpus = write_corpus(folder / "corpus.spacy", copies)  # The parser drops rare actions.
    overrides |= {"paths.train": corpus, "paths.dev": corpus, "training.max_steps": steps}
    spacy_train(folder / "out.cfg", folder / "trained", overrides=overrides)
    return spacy.load(folder / "trained/model-last")


@pytest.mark.slow
def test_the_config_learns_as_it_stands(bert, tmp_path):
    steps = 200  # The rate decays over these, and the tiny encoder starts from random weights.
    options = "-l", "en", "-p", "tagger, ner", "--checkpoint", bert, "--steps", steps
    run("init", tmp_path / "out.cfg", *options)
    nlp = train_config(tmp_path, steps, copies=1)
    assert nlp.pipe_names == ["transformer", "tagger", "ner"]
    assert nlp.meta["performance"]["tag_acc"] == nlp.meta["performance"]["ents_f"] == 1


@pytest.mark.parametrize(
    "heads",
    [
        [name for name in kinds_by_name() if "beam" not in name and name != "expander"],
        ["span_finder", "spancat"],
        ["entity_linker"],
    ],
)
def test_every_stock_head_trains(bert, tmp_path, heads):
    run("init", tmp_path / "out.cfg", "--pipeline", ",".join(heads), "--checkpoint", bert)
    knowledge_base(spacy.blank("en").vocab).to_disk(tmp_path / "kb")
    overrides = {"paths.kb": str(tmp_path / "kb")} if "entity_linker" in heads else {}
    nlp = train_config(tmp_path, **overrides)
    assert nlp.get_pipe("transformer").listening_components == heads
    assert all(nlp.meta["performance"][f"{head}_loss"] > 0 for head in heads if head != "spancat")


def test_the_config_is_complete(bert, tmp_path):
    run("init", tmp_path / "out.cfg", "--checkpoint", bert)
    spacy.cli.fill_config(tmp_path / "filled.cfg", tmp_path / "out.cfg", silent=True)
    written, filled = (
        spacy.util.load_config(tmp_path / name) for name in ("out.cfg", "filled.cfg")
    )
    assert (
        written == filled == spacy.util.load_config_from_str(run("init", "-", "--checkpoint", bert))
    )


@pytest.mark.parametrize("own_checkpoint", [False, True])
def test_heads_are_added_without_changing_the_source(bert, other_bert, tmp_path, own_checkpoint):
    source = trained(bert, ["tagger", "senter"])
    source.tokenizer.add_special_case("zz", [{"ORTH": "z"}, {"ORTH": "z"}])
    source.disable_pipe("senter")
    source.to_disk(tmp_path / "source")
    options = ["--checkpoint", other_bert] if own_checkpoint else []
    run(
        "init", tmp_path / "out.cfg", "-p", "ner,textcat", "--source", tmp_path / "source", *options
    )
    nlp = train_config(tmp_path)
    assert nlp.pipe_names == ["transformer", "tagger", "ner", "textcat"]
    assert nlp.disabled == ["senter"] and len(nlp("zz")) == 2
    assert same(vectors(nlp), vectors(source))
    assert len({weights(nlp, name).tobytes() for name in ("transformer", "ner", "textcat")}) == 3
    counted = {name for name, weight in nlp.config["training"]["score_weights"].items() if weight}
    assert counted == {"ents_f", "cats_score"}


@pytest.fixture(scope="module")
def deep_source(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    build(checkpoint(num_hidden_layers=3)).to_disk(folder)
    return folder


@pytest.mark.parametrize(
    ("copy", "learners"),
    [
        ("frozen", set()),
        ("top1", {"2"}),
        ("top2", {"1", "2"}),
        ("lora", {"lora"}),
        ("full", {"embeddings", "0", "1", "2"}),
    ],
)
def test_what_each_copy_trains(deep_source, tmp_path, copy, learners):
    options = "-p", "entity_tagger", "--source", deep_source, "--copy", copy, "--steps", 2
    run("init", tmp_path / "out.cfg", *options)
    nlp = train_config(tmp_path, copies=1)
    old, new = tensors(nlp), tensors(nlp, "entity_tagger")
    changed = [name for name in new if name not in old or not same(old[name], new[name])]
    parts = {"lora" if "lora" in n else re.search(r"embeddings|\d", n)[0] for n in changed}
    assert parts == learners
    assert same(vectors(nlp), vectors(spacy.load(deep_source)))


def test_the_default_copy(deep_source, checkpoint, tmp_path):
    def settings(source, *options):
        text = run("init", "-", "-p", "ner", "--source", source, *options)
        return spacy.util.load_config_from_str(text)["initialize"]["after_init"]["components"]

    corpus = "--train", write_corpus(tmp_path / "corpus.spacy")
    assert settings(deep_source) == settings(deep_source, *corpus)
    assert settings(deep_source, *corpus) == settings(deep_source, "--copy", DEFAULT_COPY)
    albert = tmp_path / "albert"
    build(checkpoint("albert")).to_disk(albert)
    assert settings(albert, *corpus)["ner"]["frozen_layers"] is None
    run("init", "-", "-p", "ner", "--source", albert, "--copy", "top1", fails="share their weights")


def test_a_path_with_special_characters(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "my modèle #1 100%")
    run("init", tmp_path / "out.cfg", "-p", "tagger", "--checkpoint", folder)
    assert train_config(tmp_path, 1)("dogs").has_annotation("TAG")


def test_mistakes(bert, tmp_path):
    out, source = tmp_path / "out.cfg", tmp_path / "source"
    nlp = trained(bert)
    replace_listeners(nlp, "tagger")
    nlp.remove_pipe("transformer")
    nlp.to_disk(source)
    run("init", out, "--checkpoint", tmp_path, fails="no config.json")
    run("init", out, "--checkpoint", bert, "-p", "taggr", fails="'taggr' is not a component")
    run("init", out, "--checkpoint", bert, "-p", "sentencizer", fails="at least one")
    run("init", out, "--checkpoint", bert, "-l", "elvish", fails="elvish")
    run("init", out, "--checkpoint", bert, "--copy", "lora", fails="Leave out --checkpoint")
    run("init", out, "--source", source, "--copy", "top3", fails="Write one of: frozen, top1")
    run("init", out, "--source", source, "-p", "tagger", fails="already")
    run("init", out, "--source", source, "-p", "ner", fails="no shared encoder")
    run("init", out, "--source", source, "-p", "ner", "-l", "de", fails="Leave out --lang")
    assert not out.exists()
    out.write_text("mine")
    run("init", out, "--checkpoint", bert, fails="--force")
    assert out.read_text() == "mine"
    run("init", out, "--checkpoint", bert, "--force")
    assert out.read_text() != "mine"


def test_the_rates_suit_the_encoders_depth_and_a_parser(checkpoint, tmp_path):
    def encoder_for(heads, depth):
        options = "-p", heads, "--checkpoint", checkpoint(num_hidden_layers=depth), "--force"
        run("init", tmp_path / "out.cfg", *options)
        return spacy.util.load_config(tmp_path / "out.cfg")["components"]["transformer"]["model"]

    for heads, embeddings_share in [("tagger", 1), ("parser", 0.25)]:
        shallow, deep = encoder_for(heads, 6), encoder_for(heads, 12)
        assert deep["learn_rate_factor"] == pytest.approx(
            shallow["learn_rate_factor"] / 2, abs=0.01
        )
        assert deep["layer_decay"] ** 12 == pytest.approx(embeddings_share, abs=0.02)


def test_the_next_command_overwrites_no_earlier_model(bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trained").mkdir()
    assert "--output trained-2 " in run("init", "out.cfg", "--checkpoint", bert)
