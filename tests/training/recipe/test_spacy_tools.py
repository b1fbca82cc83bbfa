"""spaCy's own commands, on a config from `listeners init` and on the pipelines that it trains."""

import os
import shutil
import subprocess
import sys

import pytest
import spacy
from spacy.tokens import DocBin
from typer.testing import CliRunner

from ...support.commands import run, spacy_run, write_corpus
from ...support.pipelines import TEXTS


@pytest.fixture(scope="module")
def project(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    corpus = write_corpus(folder / "corpus.spacy", copies=4)  # The parser drops rare actions.
    checkpoint = shutil.copytree(bert, folder / "checkpoint")
    run("init", folder / "config.cfg", "-p", "tagger,parser,ner", "--checkpoint", checkpoint)
    paths = "--paths.train", corpus, "--paths.dev", corpus
    spacy_run("train", folder / "config.cfg", "-o", folder, *paths, "--training.max_steps", 2)
    run("replace", folder / "model-last", folder / "replaced")
    return folder, paths


@pytest.mark.parametrize("config", ["config.cfg", "replaced/config.cfg"])
def test_commands_on_a_config(project, config, tmp_path):
    folder, paths = project
    assert "Config is valid" in spacy_run("debug", "config", folder / config, *paths)
    debugged = CliRunner().invoke(spacy.cli.app, ["debug", "data", str(folder / config), *paths])
    assert "Pipeline can be initialized with data" in debugged.output
    assert "Summary" in debugged.output  # It fails the corpus for being tiny.
    assert "ended analysis" in spacy_run("debug", "model", folder / config, "tagger", *paths)
    spacy_run("init", "fill-config", folder / config, tmp_path / "filled.cfg")
    assert spacy.util.load_config(tmp_path / "filled.cfg") == spacy.util.load_config(
        folder / config
    )


def test_debug_model_on_the_encoder(project):
    folder, paths = project
    output = spacy_run("debug", "model", folder / "config.cfg", "transformer", *paths)
    assert "ended analysis" in output


@pytest.mark.parametrize("name", ["model-last", "replaced"])
def test_commands_on_a_pipeline(project, name, tmp_path):
    folder, (_, corpus, *_) = project
    nlp = spacy.load(folder / name)
    assert "LAS" in spacy_run("benchmark", "accuracy", folder / name, corpus)
    speed = spacy_run(
        "benchmark", "speed", folder / name, corpus, "--batches", 30, "-b", 2, "-w", 1
    )
    assert "words/s" in speed
    (tmp_path / "text.txt").write_text(TEXTS[0])
    spacy_run("apply", folder / name, tmp_path / "text.txt", tmp_path / "out.spacy")
    (doc,) = DocBin().from_disk(tmp_path / "out.spacy").get_docs(nlp.vocab)
    assert doc.to_json() == nlp(TEXTS[0]).to_json()

    config = nlp.config.copy()
    config["components"] = {each: {"source": str(folder / name)} for each in nlp.pipe_names}
    config.to_disk(tmp_path / "sourced.cfg")
    spacy_run("assemble", tmp_path / "sourced.cfg", tmp_path / "assembled")
    assert spacy.load(tmp_path / "assembled")(TEXTS[0]).to_json() == doc.to_json()


def test_a_package_requires_this_one_and_loads_offline(project, tmp_path):
    folder, _ = project
    spacy_run("package", folder / "replaced", tmp_path, "--name", "tiny", "--build", "none")
    (package,) = tmp_path.iterdir()
    requirements = spacy.util.load_meta(package / "meta.json")["requirements"]
    assert any(line.replace("_", "-").startswith("spacy-listeners") for line in requirements)
    hidden = (folder / "checkpoint").rename(folder / "hidden")
    try:
        shutil.copy(package / "meta.json", package / "en_tiny")  # As its setup.py does.
        script = "import en_tiny; print(en_tiny.load()('dogs')[0].tag_)"
        env = os.environ | {"HF_HUB_OFFLINE": "1"}
        tag = subprocess.check_output(
            [sys.executable, "-c", script], cwd=package, env=env, text=True
        )
    finally:
        hidden.rename(folder / "checkpoint")
    assert tag.strip() == spacy.load(folder / "replaced")("dogs")[0].tag_
