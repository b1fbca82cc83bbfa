"""Saved pipelines: whole, or refused with the cause."""

import json
import os
import pickle
import shutil
import socket
from pathlib import Path

import pytest
import spacy
import srsly
import torch
from safetensors.numpy import load_file
from spacy.tokens import Doc, DocBin

from spacy_listeners import ListenersError
from spacy_listeners.encoder.weights import storage
from spacy_listeners.files import write_file
from spacy_listeners.listeners import checksums, host
from spacy_listeners.listeners.layers import link

from ..support.cached import build, trained
from ..support.commands import run
from ..support.observing import annotations, close, same, vectors, weights
from ..support.pipelines import PATHS, TEXTS
from ..support.steps import reload, train

SHARED = "transformer/encoder.safetensors"


@pytest.fixture
def nlp(bert):
    """A replaced tagger and a listening senter."""
    nlp = trained(bert, ["tagger", "senter"])
    nlp.replace_listeners("transformer", "tagger", PATHS)
    return nlp


@pytest.fixture
def saved(nlp, tmp_path):
    nlp.to_disk(tmp_path / "saved")
    return tmp_path / "saved"


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("file", [SHARED, "tagger/model"])
def test_a_flipped_bit_names_the_damaged_weights(nlp, saved, file):
    tensor = load_file(saved / SHARED)["layers.1.ffn.output.weight"]
    flip(saved / file, (saved / file).read_bytes().index(tensor.tobytes()) + 100)
    (saved / checksums.FILENAME).unlink()  # An encoder checks itself.
    with pytest.raises(ListenersError, match="damaged: the weights layers.1.ffn.output.weight"):
        spacy.load(saved)


def test_a_changed_file_of_a_head_is_named(bert, tmp_path):
    nlp = reload(build(bert, ["tagger", "ner"]), tmp_path)
    for file in ("tagger/cfg", "tagger/model", "ner/moves", "ner/cfg"):
        data, head = (tmp_path / file).read_bytes(), file.split("/")[0]
        flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in (0, len(data) // 2)]
        for bad in [*flipped, data[:-1], b""]:
            (tmp_path / file).write_bytes(bad)
            with pytest.raises(ListenersError, match=f"component '{head}' cannot be loaded"):
                nlp.from_disk(tmp_path)
        assert head not in spacy.load(tmp_path, exclude=[head]).pipe_names
        (tmp_path / file).write_bytes(data)


def test_a_changed_label_in_bytes_is_noticed(nlp):
    parts = srsly.msgpack_loads(nlp.to_bytes())
    parts["tagger"] = parts["tagger"].replace(b"NOUN", b"NOUO")
    with pytest.raises(ListenersError, match="'tagger' are damaged"):
        nlp.from_bytes(srsly.msgpack_dumps(parts))


def test_what_people_and_git_edit_stays_editable(nlp, tmp_path):
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "PET", "pattern": "cats"}])
    nlp.to_disk(tmp_path)
    for file, old, new in [
        ("entity_ruler/patterns.jsonl", b"PET", b"CAT"),
        ("config.cfg", b"batch_size = 1000", b"batch_size = 7"),
        ("tagger/cfg", b"\n", b"\r\n"),
    ]:
        (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new))
    loaded = spacy.load(tmp_path)
    assert (loaded.batch_size, loaded(TEXTS[0]).ents[0].label_) == (7, "CAT")


@pytest.mark.parametrize(
    ("factory", "before"), [("entity_ruler", "transformer"), ("span_ruler", "tagger")]
)
def test_a_ruler_is_loaded_disabled_before_what_has_weights(nlp, factory, before, tmp_path):
    expected = annotations(nlp)
    nlp.add_pipe(factory, before=before).add_patterns([{"label": "PET", "pattern": "cats"}])
    loaded = reload(nlp, tmp_path, disable=[factory])
    twin = spacy.util.load_model_from_config(loaded.config).from_bytes(loaded.to_bytes())
    for each in (loaded, twin):
        assert each.disabled == [factory] and annotations(each) == expected
    loaded.enable_pipe(factory)
    assert annotations(loaded) == annotations(nlp) != expected


def test_no_flipped_bit_in_the_header_goes_unnoticed(nlp, saved):
    header_size = int.from_bytes((saved / SHARED).read_bytes()[:8], "little")
    for position in [*range(8), *range(8, header_size, 97)]:
        flip(saved / SHARED, position)
        with pytest.raises(ListenersError, match="encoder.safetensors"):
            nlp.get_pipe("transformer").from_disk(saved / "transformer")
        flip(saved / SHARED, position)


def test_a_missing_or_truncated_file_is_named(saved):
    data = (saved / SHARED).read_bytes()
    for size in (None, 0, 5, 100, -1):
        (saved / SHARED).unlink(missing_ok=True)
        if size is not None:
            (saved / SHARED).write_bytes(data[:size])
        with pytest.raises(ListenersError, match="encoder.safetensors is (missing|damaged)"):
            spacy.load(saved)


@pytest.mark.parametrize("module", [storage, link, checksums])
def test_a_newer_format_is_refused_by_name(nlp, tmp_path, monkeypatch, module):
    with monkeypatch.context() as patch:
        patch.setattr(module, "FORMAT", 99)
        nlp.to_disk(tmp_path)
    with pytest.raises(ListenersError, match="format version 99.*Upgrade"):
        spacy.load(tmp_path)


@pytest.mark.parametrize(
    ("claim", "message"),
    [({"n_pieces": 10**12}, "`n_pieces` is"), ({"n_pieces": 3_000_000}, "sizes that it claims")],
)
def test_sizes_that_a_saved_file_claims_are_checked(saved, claim, message):
    metadata, tensors = storage.read_file(saved / SHARED)
    metadata["config"] = json.dumps(json.loads(metadata["config"]) | claim)
    write_file(saved / SHARED, storage.to_chunks(metadata, tensors))
    with pytest.raises(ListenersError, match=message):
        spacy.load(saved)


def test_saving_over_the_folder_that_was_loaded(saved):
    nlp = spacy.load(saved)
    untouched = spacy.load(saved)
    before = vectors(untouched, "senter")
    train(nlp)
    assert annotations(reload(nlp, saved)) == annotations(nlp)
    assert same(vectors(untouched, "senter"), before)


def test_a_full_disk_leaves_the_old_weights(nlp, saved):
    resource = pytest.importorskip("resource")
    old = weights(nlp)
    train(nlp)
    new = weights(nlp)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError):
            nlp.get_pipe("transformer").to_disk(saved / "transformer")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (saved / "transformer").iterdir()] == ["encoder.safetensors"]
    assert same(weights(spacy.load(saved)), old)
    assert same(weights(nlp), new)


def test_a_full_disk_leaves_the_last_save_whole(nlp, saved):
    resource = pytest.importorskip("resource")
    (saved / "README.md").write_text("Mine")
    files = {file: file.is_file() and file.read_bytes() for file in saved.rglob("*")}
    train(nlp)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Only the replaced tagger's file is too large, and others come before it.
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(files[saved / "tagger/model"]) - 99, limits[1]))
    try:
        for path in (saved, saved.with_name("new")):
            with pytest.raises(OSError):
                nlp.to_disk(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {
        file: file.is_file() and file.read_bytes() for file in saved.parent.rglob("*/*")
    } == files
    assert annotations(reload(nlp, saved)) == annotations(nlp) and (saved / "README.md").exists()


def test_one_whole_pipeline_loads_wherever_saving_is_stopped(bert, tmp_path, monkeypatch):
    """The new pipeline differs in its config, weights, meta and files."""
    nlp, path = trained(bert), tmp_path / "saved"
    nlp.meta["old"] = True
    nlp.to_disk(path)
    old = nlp.config.to_str(), True, vectors(nlp).tobytes()
    del nlp.meta["old"]
    train(nlp, 1)
    nlp.rename_pipe("transformer", "encoder")
    new = nlp.config.to_str(), False, vectors(nlp).tobytes()

    # A kill leaves the folder as it is between two operations, so copy each state that differs.
    states, is_copying = {}, False

    def copying_first(operation):
        def run(*arguments, **options):
            nonlocal is_copying
            if not is_copying:
                is_copying = True
                files = (f for f in path.rglob("*") if f.is_file() and ".partial" not in str(f))
                key = frozenset((f, f.stat().st_ino) for f in files), any(path.glob(".*"))
                if key not in states:
                    states[key] = shutil.copytree(path, tmp_path / str(len(states)))
                is_copying = False
            return operation(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("mkdir", "rename", "replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        nlp.to_disk(path)
    found = []
    for folder in [*states.values(), path]:
        loaded = spacy.load(folder)
        found.append((loaded.config.to_str(), "old" in loaded.meta, vectors(loaded).tobytes()))
    n_old = found.count(old)
    assert n_old >= 3 and len(found) > 10 and found[n_old:] == [new] * (len(found) - n_old)


@pytest.mark.parametrize("stopped_at", ["config.cfg", "model"])
def test_saving_is_stopped_by_ctrl_c(nlp, saved, stopped_at, monkeypatch):
    def stop_once(source, target):
        if ".written" in str(source) and source.name == stopped_at:
            monkeypatch.undo()
            raise KeyboardInterrupt
        return replace(source, target)

    old, replace = weights(nlp), Path.replace
    train(nlp, 1)
    monkeypatch.setattr(Path, "replace", stop_once)
    with pytest.raises(KeyboardInterrupt):
        nlp.to_disk(saved)
    assert same(weights(spacy.load(saved)), old if stopped_at == "config.cfg" else weights(nlp))
    assert not list(saved.glob(".*"))


def test_a_pickle_has_each_distinct_tensor_once(bert):
    nlp = trained(bert, ["tagger", "senter", "morphologizer"])
    before = len(pickle.dumps(nlp))
    for head in nlp.pipe_names[1:]:
        nlp.replace_listeners("transformer", head, PATHS)
    assert len(data := pickle.dumps(nlp)) < before + weights(nlp).nbytes / 2
    assert annotations(pickle.loads(data)) == annotations(nlp)


def test_an_int8_pipeline_runs_after_prefer_gpu(saved, tmp_path, request):
    run("compact", saved, tmp_path / "int8", "--precision", "int8")
    expected = annotations(spacy.load(tmp_path / "int8"))
    request.getfixturevalue("gpu")
    assert annotations(spacy.load(tmp_path / "int8")) == expected


def test_loading_needs_no_checkpoint_no_network_and_no_pickle(bert, tmp_path, monkeypatch):
    nlp = trained(shutil.copytree(bert, tmp_path / "checkpoint"), ["tagger", "senter"])
    nlp.replace_listeners("transformer", "tagger", PATHS)
    shutil.rmtree(tmp_path / "checkpoint")
    for module, names in [
        (socket, ["socket"]),
        (torch, ["load", "save"]),
        (pickle, ["load", "loads", "dump", "dumps"]),
    ]:
        for name in names:
            monkeypatch.setattr(module, name, None)
    assert annotations(reload(nlp, tmp_path / "saved")) == annotations(nlp)


@pytest.mark.parametrize(
    ("head", "block"), [("senter", "transformer.model"), ("tagger", "tagger.model.tok2vec")]
)
def test_overrides_at_load_time_take_effect(nlp, saved, head, block):
    def load(**settings):
        return spacy.load(saved, config={f"components.{block}.{k}": v for k, v in settings.items()})

    assert not close(vectors(load(precision="bf16"), head), vectors(nlp, head))
    assert not close(vectors(load(window=5), head), vectors(nlp, head))
    frozen = load(frozen=True)
    train(frozen)
    assert same(vectors(frozen, head), vectors(nlp, head))


def test_bytes_round_trip(nlp):
    twin = spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())
    assert annotations(twin) == annotations(nlp)
    assert twin.to_bytes(exclude=["vocab"]) == nlp.to_bytes(exclude=["vocab"])


def test_truncated_bytes_name_the_component(nlp):
    component = nlp.get_pipe("transformer")
    with pytest.raises(ListenersError, match="'transformer' are damaged"):
        component.from_bytes(component.to_bytes()[:-1])


def test_training_does_not_write_into_what_was_saved_or_loaded(nlp):
    model = nlp.get_pipe("tagger").model
    train(nlp)
    snapshot = srsly.msgpack_loads(model.to_bytes()), model.to_dict()
    before = weights(nlp, "tagger")
    for message in (*snapshot, *snapshot):
        train(nlp)
        model.from_dict(message)
        assert same(weights(nlp, "tagger"), before)


def test_no_stored_value_outgrows_a_chunk(nlp, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_CHUNK_BYTES", 1000)
    assert annotations(reload(nlp, tmp_path)) == annotations(nlp)
    chunks, _ = sum(srsly.read_msgpack(tmp_path / "tagger/model")["shims"], [])
    assert max(map(len, chunks[2:])) == 1000


@pytest.mark.parametrize("exclude", ["transformer", "tagger"])
def test_to_bytes_past_spacys_limit_points_to_to_disk(nlp, tmp_path, monkeypatch, exclude):
    monkeypatch.setattr(host, "MAX_MSGPACK_BYTES", 1000)
    with pytest.raises(ListenersError, match="4 GiB.*to_disk"):
        nlp.to_bytes(exclude=[exclude])
    assert annotations(reload(nlp, tmp_path)) == annotations(nlp)


def test_docs_carry_nothing_of_ours(bert):
    nlp = build(bert)
    doc = nlp(TEXTS[0])
    assert doc.user_data == {}
    assert same(Doc(nlp.vocab).from_bytes(doc.to_bytes()).tensor, doc.tensor)
    data = DocBin(store_user_data=True, docs=[doc]).to_bytes()
    assert next(DocBin().from_bytes(data).get_docs(nlp.vocab)).to_json() == doc.to_json()
    assert len(data) < 1000
