"""`save_head` and `load_head`."""

import json
import multiprocessing
import os
import threading

import pytest
import spacy
from safetensors import safe_open

from spacy_listeners import (
    ListenersError,
    configure,
    load_head,
    replace_listeners,
    save_head,
)
from spacy_listeners.encoder.weights import weight
from spacy_listeners.listeners import head_files

from ..support.cached import build, trained
from ..support.commands import run
from ..support.observing import annotations, close, same, shim_of, tensors, vectors, weights
from ..support.pipelines import TEXTS, add_head, encoder, examples, listener
from ..support.steps import reload, train

COPIES = {
    "listening": None,
    "untouched": {"frozen": True},
    "top": {"frozen_layers": 1},
    "lora": {"lora_rank": 2},
    "full": {},
}


@pytest.fixture(scope="module")
def base(bert, tmp_path_factory):
    trained(bert, ["senter"]).to_disk(folder := tmp_path_factory.mktemp("base"))
    return folder


def with_head(base, factory="tagger", settings=COPIES["top"], steps=2):
    """The base, and a head that has learned without changing it."""
    nlp = spacy.load(base)
    add_head(nlp, factory).initialize(lambda: examples(nlp), nlp=nlp)
    if settings is not None:
        replace_listeners(nlp, factory, **settings)
    train(nlp, steps, exclude=["transformer", "senter"])
    return nlp


@pytest.fixture(scope="module")
def file(base, tmp_path_factory):
    save_head(with_head(base), "tagger", path := tmp_path_factory.mktemp("heads") / "tagger.head")
    return path


@pytest.mark.parametrize("kind", COPIES)
def test_a_head_comes_back_and_holds_only_what_it_changed(base, kind, tmp_path):
    nlp = with_head(base, settings=COPIES[kind])
    save_head(nlp, "tagger", tmp_path / "new/head")
    served = spacy.load(base)
    assert load_head(served, tmp_path / "new/head") is served.get_pipe("tagger")
    assert annotations(served) == annotations(nlp)
    assert same(vectors(served), vectors(nlp))
    assert annotations(reload(served, tmp_path / "whole")) == annotations(nlp)

    own = tensors(nlp, "tagger") if COPIES[kind] is not None else {}
    shared = {tensor.data_ptr() for tensor in tensors(nlp).values()}
    changed = sum(t.nbytes for t in own.values() if t.data_ptr() not in shared)
    assert changed < (tmp_path / "new/head").stat().st_size < changed + 30_000
    assert (changed < weights(nlp).nbytes / 2) == (kind != "full")
    train(served, 1)


@pytest.mark.parametrize(
    "factory",
    [
        "ner",
        "parser",
        "morphologizer",
        "trainable_lemmatizer",
        "spancat",
        "textcat",
        "entity_tagger",
    ],
)
def test_every_kind_of_head(base, factory, tmp_path):
    nlp = with_head(base, factory, steps=5)
    save_head(nlp, factory, tmp_path / "head")
    served = spacy.load(base)
    load_head(served, tmp_path / "head", "renamed")
    assert served.pipe_names[-1] == "renamed"
    assert annotations(served) == annotations(nlp)


def test_loaded_heads_share_the_trunk_in_the_pipelines_precision(base, file, layers_run):
    nlp = spacy.load(base, config={"components.transformer.model.precision": "bf16"})
    for name in "abc":
        load_head(nlp, file, name)
    layers_run.clear()
    nlp(TEXTS[0])
    assert [height for height, _ in layers_run] == [1, 2, 2]


def test_swapping_while_threads_predict(base, file, tmp_path):
    other = with_head(base, settings=COPIES["lora"], steps=0)
    save_head(other, "tagger", tmp_path / "other")
    nlp = spacy.load(base)
    load_head(nlp, file)
    allowed = [annotations(nlp), annotations(other)]
    assert allowed[0] != allowed[1]
    results, done = [], threading.Event()

    def predict():
        while not done.is_set():
            try:
                results.append(annotations(nlp))
            except Exception as error:
                results.append(error)

    threads = [threading.Thread(target=predict) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for path in [tmp_path / "other", file] * 3:
            load_head(nlp, path)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert results and all(result in allowed for result in results)
    assert nlp.pipe_names == ["transformer", "senter", "tagger"]


def test_a_swapped_head_keeps_its_place_and_stays_disabled(base, file):
    nlp = spacy.load(base)
    load_head(nlp, file, "a")
    load_head(nlp, file, "b")
    nlp.disable_pipe("a")
    load_head(nlp, file, "a")
    assert (nlp.component_names[2:], nlp.disabled) == (["a", "b"], ["a"])


def refused(nlp, path, message, name=None):
    before = nlp.to_bytes(exclude=["vocab"]), annotations(nlp)
    with pytest.raises(ListenersError, match=message) as caught:
        load_head(nlp, path, name)
    assert str(path) in str(caught.value)
    assert (nlp.to_bytes(exclude=["vocab"]), annotations(nlp)) == before


@pytest.mark.parametrize("kind", ["listening", "top"])
def test_a_missing_or_different_base(base, bert, other_bert, kind, tmp_path):
    kept_in_memory = with_head(base, settings=COPIES[kind])
    save_head(kept_in_memory, "tagger", tmp_path / "head")
    refused(spacy.blank("en"), tmp_path / "head", "no encoder")
    refused(trained(other_bert), tmp_path / "head", "base encoder.* another")
    moved_on = spacy.load(base)
    train(moved_on, 1)
    refused(moved_on, tmp_path / "head", bert if kind == "top" else "trained on since")


def test_damaged_and_foreign_files(base, file, tmp_path, monkeypatch):
    nlp, data = spacy.load(base), file.read_bytes()
    load_head(nlp, file)
    for i in [*range(0, len(data), len(data) // 12), len(data) - 1]:
        (tmp_path / "bad").write_bytes(data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :])
        refused(nlp, tmp_path / "bad", "damaged")
        (tmp_path / "bad").write_bytes(data[:i])
        refused(nlp, tmp_path / "bad", "damaged")
    refused(nlp, tmp_path / "absent", "missing")
    refused(nlp, base / "transformer/encoder.safetensors", "holds no head")
    refused(nlp, file, "not a head", name="transformer")
    refused(nlp, base / "senter", "call `save_head`")
    for name in ("acme.com", "acme/eu", "vocab", ""):
        refused(nlp, file, "could not save or load", name=name)
    run("inspect", file, fails="not a config")
    refused(spacy.blank("de"), file, "language 'en'")
    with monkeypatch.context() as patch:
        patch.setattr(head_files, "FORMAT", 99)
        save_head(nlp, "tagger", tmp_path / "newer")
    refused(nlp, tmp_path / "newer", "format version 99")


def test_only_heads_can_be_saved(base, tmp_path):
    with pytest.raises(ListenersError, match="not a head.*heads are: senter"):
        save_head(spacy.load(base), "transformer", tmp_path / "head")
    with pytest.raises(ListenersError, match="is a folder"):
        save_head(spacy.load(base), "senter", tmp_path)


def test_the_file_is_plain_safetensors(file):
    with safe_open(file, "numpy") as opened:
        assert json.loads(opened.metadata()["head"])["config"]["factory"] == "tagger"


def test_without_a_shared_encoder_the_base_is_what_is_frozen(bert, tmp_path):
    nlp = spacy.blank("en")
    add_head(nlp, "tagger", encoder(bert, lora_rank=2, wrapped_listener=listener()))
    nlp.initialize(lambda: examples(nlp))
    train(nlp)
    save_head(nlp, "tagger", tmp_path / "head")
    assert (tmp_path / "head").stat().st_size < weights(nlp, "tagger").nbytes / 2
    for target in (build(bert, []), nlp):
        load_head(target, tmp_path / "head", "again")
        assert same(vectors(target, "again"), vectors(nlp))


@pytest.mark.parametrize("kind", COPIES)
def test_a_head_loads_beside_a_base_that_is_stored_in_int8(base, kind, tmp_path):
    nlp = with_head(base, settings=COPIES[kind])
    save_head(nlp, "tagger", tmp_path / "head")
    run("compact", base, tmp_path / "int8", "--precision", "int8")
    served = spacy.load(tmp_path / "int8")
    load_head(served, tmp_path / "head")
    configure(nlp, "transformer" if kind == "listening" else "tagger", precision="int8")
    assert close(vectors(served), vectors(nlp))
    assert same(vectors(reload(served, tmp_path / "again")), vectors(served))


@pytest.mark.parametrize("factory", ["trainable_lemmatizer", "entity_linker"])
def test_a_head_brings_the_strings_that_it_needs(base, factory, tmp_path):
    nlp, batch = spacy.load(base), examples(spacy.blank("en"))
    for token in batch[0].reference:
        token.lemma_ = token.text + "-suffix"
    add_head(nlp, factory).initialize(lambda: examples(nlp) + batch[:1], nlp=nlp)
    train(nlp, 5, batch=batch[:1], exclude=["transformer", "senter"])
    save_head(nlp, factory, tmp_path / "head")
    served = spacy.load(base)
    load_head(served, tmp_path / "head")
    for each in (nlp, served):
        each.add_pipe("entity_ruler", before=factory).add_patterns(
            [{"label": "GPE", "pattern": "York"}]
        )
    assert annotations(served) == annotations(nlp)
    found = [(t.lemma_, t.ent_kb_id_) for doc in served.pipe(TEXTS) for t in doc]
    assert ("-suffix" if "lemma" in factory else "'Q") in str(found)


@pytest.mark.parametrize("factory", ["ner", "parser"])
def test_a_head_outlives_the_memory_zone_that_it_was_loaded_in(base, factory, tmp_path):
    nlp = with_head(base, factory, steps=5)
    save_head(nlp, factory, tmp_path / "head")
    served = spacy.load(base)
    with served.memory_zone():
        served("GPE noun verb det")  # So the zone owns the labels' strings already.
        load_head(served, tmp_path / "head")
    with served.memory_zone():
        assert annotations(served) == annotations(nlp)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")
@pytest.mark.parametrize("place", [(head_files, "_link"), (weight.hashlib, "sha256")])
def test_a_fork_while_another_thread_loads(base, file, place, monkeypatch):
    nlp, real = spacy.load(base), getattr(*place)
    inside, go_on = threading.Event(), threading.Event()

    def pause(*arguments):
        is_tensor = place[1] != "sha256" or isinstance(arguments[0], memoryview)
        if threading.current_thread() is thread and is_tensor:
            inside.set()
            go_on.wait()
        return real(*arguments)

    monkeypatch.setattr(*place, pause)
    thread = threading.Thread(target=load_head, args=(nlp, file))
    thread.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=load_head, args=(nlp, file, "other"))
    child.start()
    go_on.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_head_that_another_thread_loads_is_on_the_pipelines_device(base, file, gpu):
    nlp = spacy.load(base)
    thread = threading.Thread(target=load_head, args=(nlp, file))
    thread.start()
    thread.join()
    assert {node.ops.name for node in nlp.get_pipe("tagger").model.walk()} == {"cupy"}
    assert shim_of(nlp, "tagger").engine.device == shim_of(nlp).engine.device != "cpu"
    assert nlp(TEXTS[0]).has_annotation("TAG")
