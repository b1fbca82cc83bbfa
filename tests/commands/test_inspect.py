import json

import pytest
import spacy

from spacy_listeners import replace_listeners

from ..support.commands import run
from ..support.observing import weights
from ..support.pipelines import add_encoder, add_head, build, listener
from ..support.steps import trained


def components(*arguments):
    report = json.loads(run("inspect", *arguments, "--json"))
    return {component["name"]: component for component in report["components"]}


def test_a_pipeline_with_listeners_and_copies(bert, tmp_path):
    nlp = build(bert, ["tagger", "senter", "ner"])
    replace_listeners(nlp, "senter")
    replace_listeners(nlp, "ner", lora_rank=2, precision="int8")
    nlp.to_disk(tmp_path)
    found = components(tmp_path)
    size = weights(nlp).nbytes
    assert found["tagger"]["listeners"] == [{"kind": "last_layer", "encoder": "transformer"}]
    (copy,), (lora,) = found["senter"]["encoders"], found["ner"]["encoders"]
    assert (copy["shared_bytes"], copy["own_bytes"]) == (size, 0)
    assert lora["shared_bytes"] == size
    assert 0 < lora["own_bytes"] <= weights(nlp, "ner").nbytes - size
    assert copy["computes_with"] == ["transformer"] and not lora["computes_with"]
    drawing = run("inspect", tmp_path, "--components.transformer.model.frozen", "true")
    assert f"transformer: shared encoder, {bert}, fp32, frozen" in drawing
    assert "└─ tagger: listens, last layer" in drawing
    assert "int8, LoRA rank 2" in drawing


def test_a_config_needs_no_checkpoint(tmp_path):
    nlp = spacy.blank("en")
    add_encoder(nlp, tmp_path / "absent")
    add_head(nlp, "tagger", listener("ScalarWeighting"))
    nlp.config.to_disk(tmp_path / "config.cfg")
    found = components(tmp_path / "config.cfg")
    assert found["tagger"]["listeners"] == [{"kind": "scalar_weighting", "encoder": "transformer"}]
    assert found["transformer"]["encoders"][0]["own_bytes"] is None


def test_a_config_shows_the_copies_that_its_callback_makes(bert, tmp_path):
    trained(bert).to_disk(tmp_path / "source")
    run("init", tmp_path / "out.cfg", "-p", "ner", "--source", tmp_path / "source")
    found = components(tmp_path / "out.cfg")
    assert found["tagger"]["frozen"] and found["ner"]["encoders"] and not found["ner"]["listeners"]
    assert "⚠" not in run("inspect", tmp_path / "out.cfg")


@pytest.mark.parametrize(
    ("key", "value", "expected", "is_error"),
    [
        ("components.tagger.model.tok2vec.upstream", "trf", "no such encoder", True),
        ("nlp.pipeline", '["tagger", "transformer"]', "no such encoder comes before", True),
        ("nlp.pipeline", '["tagger"]', "no encoder to listen to", True),
        ("nlp.pipeline", '["transformer"]', "Nothing listens to 'transformer'", False),
    ],
)
def test_wiring_mistakes(bert, tmp_path, key, value, expected, is_error):
    build(bert, ["tagger", "ner"]).config.to_disk(tmp_path / "config.cfg")
    arguments = "inspect", tmp_path / "config.cfg", f"--{key}", value
    assert expected in run(*arguments, fails=expected if is_error else None)


def test_a_head_that_is_sourced_without_its_encoder_is_no_mistake(bert, tmp_path):
    trained(bert).to_disk(tmp_path / "source")
    config = build(bert).config
    config["components"]["tagger"] = {"source": str(tmp_path / "source")}
    config.to_disk(tmp_path / "config.cfg")
    for alone in ([], ["--nlp.pipeline", '["tagger"]']):
        assert "⚠" not in run("inspect", tmp_path / "config.cfg", *alone)


def test_a_file_that_is_no_config(tmp_path):
    (tmp_path / "notes.cfg").write_text("hello")
    run("inspect", tmp_path / "notes.cfg", fails="section")
    run("inspect", tmp_path / "absent.cfg", fails="absent.cfg")


def test_a_mistyped_option_is_no_override(bert, tmp_path):
    run("init", tmp_path / "config.cfg", "--checkpoint", bert)
    run("inspect", tmp_path / "config.cfg", "--jsn", fails="no option --jsn")
