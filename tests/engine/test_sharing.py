"""Copies share memory and computation until they differ."""

import gc
import shutil
import weakref
from pathlib import Path

import pytest

from spacy_listeners import configure, replace_listeners
from spacy_listeners.encoder.modules import kernels

from ..support.cached import build, trained
from ..support.observing import annotations, same, snapshot_of, tensors, vectors, weights
from ..support.pipelines import TEXTS, encoder, listener
from ..support.steps import reload, train

HEADS = ["tagger", "morphologizer", "parser"]


def addresses(nlp, name):
    return {n: p.data_ptr() for n, p in tensors(nlp, name).items()}


def own_tensors(nlp, name):
    shared = addresses(nlp, "transformer")
    return {n for n, address in addresses(nlp, name).items() if address != shared.get(n)}


@pytest.fixture(params=["live", "loaded"])
def nlp(request, bert, tmp_path):
    nlp = trained(bert, HEADS)
    for head in HEADS:
        replace_listeners(nlp, head)
    return reload(nlp, tmp_path) if request.param == "loaded" else nlp


def count_passes(nlp, passes):
    passes.clear()
    annotations(nlp)
    return len(passes)


def test_untouched_copies_share_everything(nlp, passes):
    for head in HEADS:
        assert not own_tensors(nlp, head)
        assert snapshot_of(nlp, head).windower.splitter is snapshot_of(nlp).windower.splitter
    assert count_passes(nlp, passes) == 1
    nlp.remove_pipe("transformer")
    assert count_passes(nlp, passes) == 1


def test_prepared_weights_are_made_once(nlp, monkeypatch):
    monkeypatch.setenv("SPACY_LISTENERS_KERNEL", "none")
    made = []
    make_kernel = "spacy_listeners.encoder.modules.dense.make_kernel"
    monkeypatch.setattr(make_kernel, lambda *args: made.append(args) or kernels.make_kernel(*args))
    for head in HEADS:
        configure(nlp, head, precision="bf16", window=10 + len(head))
    annotations(nlp)
    assert [precision for _, precision in made].count("bf16") == 2 * 4


def test_the_first_write_ends_the_sharing(nlp, passes):
    before = vectors(nlp, "parser")
    train(nlp, 1, exclude=["morphologizer", "parser"])
    assert own_tensors(nlp, "tagger") == set(addresses(nlp, "tagger"))
    assert not own_tensors(nlp, "parser")
    assert count_passes(nlp, passes) == 2
    assert same(vectors(nlp, "parser"), before)


def test_frozen_layers_stay_shared_through_training_and_loading(nlp, tmp_path):
    configure(nlp, "tagger", frozen_layers=1)
    train(nlp, exclude=["morphologizer", "parser"])
    for each in (nlp, reload(nlp, tmp_path / "again")):
        assert {name[:8] for name in own_tensors(each, "tagger")} == {"layers.1"}


@pytest.mark.parametrize("change", [{"precision": "int8"}, {"window": 5}, {"overlap": 1}])
def test_other_settings_mean_another_computation(nlp, change, passes, tmp_path):
    texts = [" ".join(TEXTS * 9)]
    before = vectors(nlp, "parser", texts)
    configure(nlp, "tagger", **change)
    assert count_passes(nlp, passes) == 2
    assert not same(vectors(nlp, "tagger", texts), before)
    assert same(vectors(nlp, "parser", texts), before)
    assert same(vectors(reload(nlp, tmp_path / "again"), texts=texts), vectors(nlp, texts=texts))


def test_an_equal_name_is_not_equality(bert, tmp_path, passes):
    nlp = build(bert)
    replace_listeners(nlp, "tagger")
    train(nlp)
    assert count_passes(reload(nlp, tmp_path), passes) == 2


def test_another_tokenizer_means_another_computation(bert, tmp_path, passes):
    folder = Path(shutil.copytree(bert, tmp_path / "cased"))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    nlp = build(bert, tok2vec=encoder(folder))
    assert not own_tensors(nlp, "tagger")
    assert count_passes(nlp, passes) == 2


def test_copies_with_different_listeners_compute_once(bert, passes):
    tok2vec = listener("ScalarWeighting", pooling={"@layers": "reduce_max.v1"})
    nlp = build(bert, tok2vec=tok2vec)
    replace_listeners(nlp, "tagger")
    assert count_passes(nlp, passes) == 1


def test_each_saved_copy_is_complete(nlp, tmp_path):
    alone = reload(nlp, tmp_path / "again", exclude=["transformer", "tagger", "morphologizer"])
    assert same(weights(alone, "parser"), weights(nlp))
    assert (tmp_path / "again/parser/model").stat().st_size > weights(nlp).nbytes


def test_weights_that_no_encoder_holds_are_freed(bert):
    nlp = trained(bert)
    annotations(nlp)
    old = weakref.ref(snapshot_of(nlp).encoder.weights["layers.0.ffn.output.weight"])
    train(nlp, 1)
    gc.collect()
    assert old() is None
