"""`listeners compact`."""

import json
import shutil

import pytest
import spacy

from spacy_listeners import ListenersError, configure, replace_listeners

from ..support.commands import run, spacy_run
from ..support.observing import annotations, close, same, vectors, weights
from ..support.steps import reload, train, trained

HEADS = ["tagger", "morphologizer", "parser", "senter"]


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.fixture(scope="module")
def folder(checkpoint, tmp_path_factory):
    """The folders `whole`, `compact` and `int8`, of a listening head and three copies."""
    folder = tmp_path_factory.mktemp("compact")
    nlp = trained(checkpoint(seed=77, hidden_size=64), HEADS)
    replace_listeners(nlp, "morphologizer", frozen_layers=1)
    replace_listeners(nlp, "parser", lora_rank=2)
    replace_listeners(nlp, "senter", frozen=True)
    train(nlp, exclude=["transformer", "tagger"])
    nlp.to_disk(folder / "whole")
    run("compact", folder / "whole", folder / "compact")
    run("compact", folder / "whole", folder / "int8", "--precision", "int8")
    return folder


def test_each_tensor_is_stored_once_and_nothing_changes(folder):
    whole, compact = (spacy.load(folder / name) for name in ("whole", "compact"))
    assert compact.pipe_names == whole.pipe_names
    assert annotations(compact) == annotations(whole)
    assert all(same(vectors(compact, head), vectors(whole, head)) for head in HEADS)
    assert size(folder / "whole") - size(folder / "compact") > 2.3 * weights(whole).nbytes


def test_it_trains_on_and_saves_whole_again(folder, tmp_path):
    copy = shutil.copytree(folder / "compact", tmp_path / "compact")
    nlp = spacy.load(copy)
    before = vectors(nlp, "parser")
    train(nlp)
    assert not close(vectors(nlp, "parser"), before)
    assert same(vectors(spacy.load(copy), "parser"), before)
    nlp.to_disk(copy)
    (copy / "tensors.safetensors").unlink()
    assert annotations(spacy.load(copy)) == annotations(nlp)


@pytest.mark.parametrize("name", ["compact", "int8"])
def test_components_can_be_excluded(folder, name):
    expected = vectors(spacy.load(folder / name), "parser")
    alone = spacy.load(folder / name, exclude=["transformer", "tagger", "morphologizer"])
    assert same(vectors(alone, "parser"), expected)


def test_it_packages(folder, tmp_path):
    spacy_run("package", folder / "int8", tmp_path, "--name", "small", "--build", "none")
    (data,) = tmp_path.glob("*/en_small/en_small-*")
    assert annotations(spacy.load(data)) == annotations(spacy.load(folder / "int8"))


@pytest.mark.parametrize("name", ["compact", "int8"])
def test_a_missing_damaged_or_foreign_tensor_file(folder, name, tmp_path):
    file = shutil.copytree(folder / name, tmp_path / "copy") / "tensors.safetensors"
    data = file.read_bytes()
    foreign = (folder / ("int8" if name == "compact" else "compact") / file.name).read_bytes()
    for bad in (b"", data[:100], data[:-1], data[:-1] + bytes([data[-1] ^ 1]), foreign, None):
        file.unlink()
        if bad is not None:
            file.write_bytes(bad)
        with pytest.raises(ListenersError, match="tensors.safetensors"):
            spacy.load(file.parent)


def test_a_component_alone_says_what_it_needs(folder):
    with pytest.raises(ListenersError, match="Load the whole folder"):
        spacy.load(folder / "whole").get_pipe("parser").from_disk(
            folder / "compact/parser", exclude=["vocab"]
        )


@pytest.mark.parametrize("kernel", ["", "none"], ids=["native", "torch"])
def test_int8_is_small_and_predicts_as_the_setting_does(folder, kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("SPACY_LISTENERS_KERNEL", kernel)
    stored, whole = spacy.load(folder / "int8"), spacy.load(folder / "whole")
    for name in ("transformer", *HEADS[1:]):
        configure(whole, name, precision="int8")
    for head in HEADS:
        assert close(vectors(stored, head), vectors(whole, head), 0.2 if kernel else 0)
    assert annotations(reload(stored, tmp_path)) == annotations(stored)
    assert (" on torch" in run("inspect", folder / "int8")) == bool(kernel)
    int8, fp32 = (json.loads(run("inspect", folder / n, "--json")) for n in ("int8", "compact"))
    assert int8["bytes_in_memory"] < 0.35 * fp32["bytes_in_memory"]


def test_int8_refuses_to_train_and_says_where_to(folder, tmp_path):
    nlp = spacy.load(folder / "int8")
    before = annotations(nlp)
    for only in nlp.pipe_names:
        with pytest.raises(ListenersError, match="cannot train.*pipeline that it was made from"):
            train(nlp, exclude=set(nlp.pipe_names) - {only})
    for change in ({"precision": "fp32"}, {"lora_rank": None}):
        with pytest.raises(ListenersError, match="stored in int8"):
            configure(nlp, "parser", **change)
    run("init", tmp_path / "new.cfg", "--source", folder / "int8", "-p", "ner", fails="in int8")
    run("export", folder / "int8", tmp_path / "out", fails="stored in int8")
    assert annotations(nlp) == before


def test_inspect_draws_the_tree_and_its_cost(folder):
    report = json.loads(run("inspect", folder / "compact", "--json"))
    found = {
        each["name"]: (encoder["branches_from"], encoder["shared_layers"], encoder["passes"])
        for each in report["components"]
        for encoder in each["encoders"]
    }
    assert found == {
        "transformer": (None, 0, 1),
        "morphologizer": ("transformer", 1, 0.5),
        "parser": (None, 0, 1),
        "senter": ("transformer", 2, 0),
    }
    assert report["passes"] == 2.5
    drawing = run("inspect", folder / "compact", "--nlp.disabled", '["parser"]')
    assert "├─ morphologizer: own encoder" in drawing and "document: 1.50" in drawing


def test_mistakes(folder, tmp_path):
    run("compact", folder / "whole", tmp_path / "a", "--precision", "bf16", fails="Write int8")
    run("compact", folder / "whole", folder / "int8", fails="exists already")
    spacy.blank("en").to_disk(tmp_path / "blank")
    run("compact", tmp_path / "blank", tmp_path / "a", fails="no spacy-listeners encoder")
    assert not (tmp_path / "a").exists()
