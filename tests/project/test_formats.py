"""What a release saved opens today. `fixtures/write.py` recorded it."""

import json
import pickle
import shutil

import numpy
import pytest
import spacy

from spacy_listeners import load_head
from spacy_listeners.commands.distill import job
from spacy_listeners.commands.distill.lessons import Lessons
from spacy_listeners.encoder.weights import storage
from spacy_listeners.listeners.layers import link
from spacy_listeners.training import saving

from ..fixtures.write import distill_arguments
from ..support.commands import run
from ..support.observing import annotations, close, shim_of, vectors
from ..support.paths import FIXTURES
from ..support.steps import train


def each(pattern):
    """Parametrizes a test by the folders that hold such a file."""
    folders = sorted(path.parent for path in FIXTURES.glob(f"format-*/{pattern}"))
    assert folders
    ids = [folder.relative_to(FIXTURES).as_posix() for folder in folders]
    return pytest.mark.parametrize("folder", folders, ids=ids)


def check(nlp, path):
    expected = json.loads(path.read_text())
    assert annotations(nlp, expected["texts"]) == expected["docs"]
    for head, features in expected["vectors"].items():
        assert close(vectors(nlp, head, expected["texts"]), numpy.array(features), 1e-4)


@each("**/expected.json")
def test_a_pipeline_loads_and_trains_on(folder):
    nlp = spacy.load(folder / "pipeline")
    check(nlp, folder / "expected.json")
    before = vectors(nlp)
    train(nlp, 1)
    assert not close(vectors(nlp), before)


@each("*/pipeline.bytes")
def test_a_pipelines_bytes_load(folder):
    nlp = spacy.util.load_model_from_config(spacy.util.load_config(folder / "pipeline/config.cfg"))
    check(nlp.from_bytes((folder / "pipeline.bytes").read_bytes()), folder / "expected.json")


@each("*/lora.head")
def test_a_head_file_loads(folder):
    nlp = spacy.load(folder / "pipeline", exclude=["lora"])
    load_head(nlp, folder / "lora.head")
    check(nlp, folder / "expected.json")


@each("*/expected-int8.json")
def test_a_pipeline_in_int8_loads(folder):
    nlp = spacy.load(folder / "pipeline")
    expected = json.loads((folder / "expected-int8.json").read_text())
    for head, features in expected["vectors"].items():
        # On another CPU, a value that lies between two levels may be rounded the other way.
        assert close(vectors(nlp, head), numpy.array(features), 0.05)


def test_the_current_formats_have_a_fixture():
    assert (FIXTURES / f"distill-{job.FORMAT}").is_dir()
    assert (FIXTURES / f"format-{max(storage.FORMAT, link.FORMAT, saving.FORMAT)}").is_dir()


@each("*/doc.pickle")
def test_a_pickled_doc_loads_with_its_similarity(folder):
    doc = pickle.loads((folder / "doc.pickle").read_bytes())
    assert doc.to_json() == json.loads((folder / "expected.json").read_text())["docs"][0]
    assert doc.user_hooks["similarity"].__module__ == "spacy_listeners.pipeline.vectors"
    assert doc.similarity(doc) == pytest.approx(1)


@each("*/checkpoint.safetensors")
def test_a_training_job_resumes(folder, checkpoint, tmp_path):
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    tiny, corpus = checkpoint(hidden_size=8, intermediate_size=8), folder / "corpus.spacy"
    paths = ["--paths.train", corpus, "--paths.dev", corpus, "--paths.checkpoint", tiny]
    options = ["--output", tmp_path, "--resume", "--training.max_steps", 4]
    assert "Starting at step 3" in run("train", folder / "config.cfg", *options, *paths)
    nlp = spacy.load(tmp_path / "model-last")
    expected = json.loads((folder / "expected-at-step-4.json").read_text())
    # Adam turns another CPU's rounding into whole steps for weights that have no true gradient.
    assert close(vectors(nlp), numpy.array(expected["vectors"]["tagger"]), 1e-3)
    assert not nlp.get_pipe("transformer").engine.history.state_id.startswith("untrained")


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("distill-*")), ids=lambda each: each.name)
def test_a_distillation_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.delattr(Lessons, "_teach")  # The recorded lessons must do.
    shutil.copytree(folder / "student.work", tmp_path / "student.work")
    text = run(*distill_arguments(folder), "--output", tmp_path / "student")
    assert "Matching vectors: 4 of 4 steps are done already" in text
    assert "Training heads: 3 of 4 steps are done already" in text
    student = spacy.load(tmp_path / "student")
    assert student.pipe_names == ["transformer", "tagger", "full", "top", "lora"]
    assert student("The cats eat fish").has_annotation("TAG")


def test_frozen_layers_keep_their_dropout_in_a_config_of_the_first_release():
    config = spacy.util.load_config(FIXTURES / "format-1/pipeline/config.cfg")
    for expected in (True, False):
        nlp = spacy.util.load_model_from_config(config)
        assert shim_of(nlp).engine.settings.frozen_dropout is expected
        assert nlp.config["components"]["transformer"]["model"]["frozen_dropout"] is expected
        config["components"]["transformer"]["model"].pop("overlap", None)  # As if by hand.
