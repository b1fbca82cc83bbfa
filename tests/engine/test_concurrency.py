"""Threads, processes, interruptions, and what stays in memory."""

import copy
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.training.loop import train as train_loop

from spacy_listeners.engine import stages

from ..support.cached import build, trained
from ..support.checkpoints import WORDS
from ..support.commands import training_config
from ..support.observing import close, same, vectors, weights
from ..support.pipelines import PATHS, TEXTS, examples, listener
from ..support.steps import adam, reload, train

MANY = [" ".join(WORDS[i % 20 : i % 20 + 1 + i % 9]) for i in range(160)]


@pytest.mark.parametrize("replaced", [False, True])
def test_threads_get_their_own_results(bert, replaced):
    nlp = trained(bert, ["tagger", "parser"])
    if replaced:
        nlp.replace_listeners("transformer", "tagger", PATHS)

    def run(text):
        return nlp(text).to_json(), vectors(nlp, texts=[text])

    expected = list(map(run, MANY))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(run, MANY))
    finally:
        sys.setswitchinterval(interval)
    for (json, features), (expected_json, expected_features) in zip(found, expected, strict=True):
        assert json == expected_json
        assert close(features, expected_features)


PROCESSES = """
import multiprocessing, sys, warnings
import numpy, spacy, torch

if __name__ == "__main__":
    warnings.simplefilter("error", UserWarning)
    multiprocessing.set_start_method(sys.argv[2])
    torch.set_num_threads(2)
    nlp = spacy.load(sys.argv[1])
    texts = [f"the cats eat {i} fish " * 200 for i in range(8)]
    serial = list(nlp.pipe(texts))
    parallel = list(nlp.pipe(texts, n_process=2, batch_size=2))
    for a, b in zip(serial, parallel, strict=True):
        assert a.to_json() == b.to_json()
        assert numpy.allclose(a.tensor, b.tensor, atol=1e-5)
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes(bert, method, tmp_path):
    nlp = trained(bert, ["tagger", "morphologizer"])
    nlp.replace_listeners("transformer", "tagger", PATHS)
    nlp.to_disk(tmp_path / "saved")
    (tmp_path / "run.py").write_text(PROCESSES)
    command = [sys.executable, tmp_path / "run.py", tmp_path / "saved", method]
    assert subprocess.run(command, timeout=120).returncode == 0


def break_backprop(nlp, head, error, after=0):
    """Make a head fail between its forward and its backward pass. Returns the cure."""
    pipe = nlp.get_pipe(head)
    get_loss = pipe.get_loss
    calls = iter(range(after))

    def fail(*args):
        if next(calls, None) is None:
            raise error
        return get_loss(*args)

    pipe.get_loss = fail
    return lambda: vars(pipe).pop("get_loss")


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_training_goes_on_after_a_head_fails(bert, error):
    def run(fail):
        nlp = build(bert, ["tagger", "senter"], dropout=0.0)
        optimizer = adam()
        train(nlp, 2, optimizer)
        if fail:
            cure = break_backprop(nlp, "senter", error)
            with pytest.raises(error):
                train(nlp, 1, optimizer)
            cure()
        else:
            train(nlp, 1, optimizer, exclude=["senter"])
        train(nlp, 2, optimizer, examples(nlp)[::-1])
        return weights(nlp)

    assert same(run(fail=True), run(fail=False))


def test_prediction_never_reads_an_interrupted_batch(bert):
    nlp = trained(bert, dropout=0.5)
    texts = [example.text for example in examples(nlp)]
    before = vectors(nlp, texts=texts)
    break_backprop(nlp, "tagger", KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(nlp)
    assert same(vectors(nlp, texts=texts), before)


def test_model_last_loads_after_an_interruption(bert, tmp_path):
    nlp = init_nlp(training_config(tmp_path, build(bert, ["tagger", "senter"])))
    break_backprop(nlp, "senter", KeyboardInterrupt, after=3)
    (tmp_path / "out").mkdir()
    with pytest.raises(KeyboardInterrupt):
        train_loop(nlp, tmp_path / "out")
    assert same(vectors(spacy.load(tmp_path / "out/model-last")), vectors(nlp))


def test_no_document_outlives_its_memory_zone(bert):
    nlp = trained(bert, ["tagger", "senter"])
    expected = vectors(nlp)
    n_strings = len(nlp.vocab.strings)
    with nlp.memory_zone():
        texts = (f"novel{i} word{i}" for i in range(500))
        docs = [weakref.ref(doc) for doc in nlp.pipe(texts, disable=["senter"])]
    gc.collect()
    assert not any(doc() for doc in docs)
    assert len(nlp.vocab.strings) == n_strings
    assert same(vectors(nlp), expected)


def test_an_open_batch_keeps_no_document(bert):
    nlp = build(bert)
    batch = examples(nlp)
    nlp.get_pipe("transformer").update(batch)
    nlp.get_pipe("tagger").model.begin_update([example.predicted for example in batch])
    doc = weakref.ref(batch[0].predicted)
    del batch
    gc.collect()
    assert doc() is None


def test_output_is_released_once_read(bert, passes):
    nlp = build(bert, tok2vec=listener("ScalarWeighting"))
    doc = nlp(TEXTS[0])
    passes.clear()
    nlp.get_pipe("tagger")(doc)
    assert len(passes) == 1


def test_unread_output_is_bounded(bert, monkeypatch, passes):
    monkeypatch.setattr(stages, "GENERATION_BYTES", 1000)
    nlp = build(bert)
    docs = [nlp(text, disable=["tagger"]) for text in MANY[:40]]
    passes.clear()
    nlp.get_pipe("tagger")(docs[-1])
    assert not passes
    nlp.get_pipe("tagger")(docs[0])
    assert len(passes) == 1


def test_reading_never_takes_the_step_that_an_open_batch_has_put_off(bert, tmp_path):
    nlp, optimizer = trained(bert, ["tagger", "ner"]), adam()
    before, batch = weights(nlp), examples(nlp)
    for name in ("transformer", "tagger"):  # The ner never reports, so the batch stays open.
        nlp.get_pipe(name).update(batch, sgd=optimizer)
    features = vectors(nlp)
    for each in (nlp, copy.deepcopy(nlp), reload(nlp, tmp_path)):
        assert same(weights(each), before) and same(vectors(each), features)
    nlp.get_pipe("transformer").finish_update(optimizer)
    assert not same(weights(nlp), before) and same(vectors(nlp, "ner"), features)
