"""Encoders that agree up to some layer run that much once."""

import gc
import weakref
from collections import Counter

import numpy
import pytest
import spacy
from thinc.api import SGD

from spacy_listeners import configure, replace_listeners

from ..support.cached import build
from ..support.observing import close, same, tensors, vectors
from ..support.pipelines import TEXTS, add_encoder, add_head, examples, initialize, listener
from ..support.steps import reload, train

COPIES = {
    "top1": {"frozen_layers": 3},
    "also_top1": {"frozen_layers": 3},
    "top2": {"frozen_layers": 2},
    "lora_top": {"frozen_layers": 3, "lora_rank": 2},
    "lora": {"lora_rank": 2},
    "full": {},
}


@pytest.fixture(scope="module")
def deep(checkpoint):
    return checkpoint(num_hidden_layers=4)


def with_copies(checkpoint, copies, tok2vec=None, **settings):
    """Each head is a tagger on its own copy, which has not been trained yet."""
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, **settings)
    for name in copies:
        add_head(nlp, "tagger", tok2vec, name)
    initialize(nlp)
    for name, own in copies.items():
        replace_listeners(nlp, name, **own)
    return nlp


@pytest.fixture(scope="module")
def saved(deep, tmp_path_factory):
    nlp = with_copies(deep, COPIES)
    train(nlp)
    nlp.to_disk(folder := tmp_path_factory.mktemp("copies"))
    return folder


def heights(layers_run, action):
    layers_run.clear()
    action()
    counts = Counter(height for height, _ in layers_run)
    return [counts[height] for height in (1, 2, 3, 4)]


def features(nlp, heads, texts=TEXTS):
    """What each head gets when all read the same documents."""
    docs = list(map(nlp.make_doc, texts))
    layers = {head: nlp.get_pipe(head).model.get_ref("tok2vec") for head in heads}
    return {head: numpy.concatenate(layer.predict(docs)) for head, layer in layers.items()}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_distinct_layer_runs_once(saved, precision, layers_run):
    nlp = spacy.load(saved)
    for name in nlp.pipe_names:
        configure(nlp, name, precision=precision)
    assert heights(layers_run, lambda: list(nlp.pipe(TEXTS))) == [3, 3, 4, 7]
    assert heights(layers_run, lambda: nlp(TEXTS[0])) == [3, 3, 4, 7]
    nlp.remove_pipe("transformer")
    assert heights(layers_run, lambda: list(nlp.pipe(TEXTS))) == [3, 3, 4, 6]


def test_disabled_heads_cost_nothing(saved, layers_run):
    nlp = spacy.load(saved, exclude=["transformer"])
    for wanted, expected in [(["top1"], [1, 1, 1, 1]), (["top2", "lora_top"], [1, 1, 2, 2])]:
        others = [name for name in COPIES if name not in wanted]
        assert heights(layers_run, lambda o=others: nlp(TEXTS[0], disable=o)) == expected
        assert heights(layers_run, lambda o=others: list(nlp.pipe(TEXTS, disable=o))) == expected


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_head_gets_what_it_gets_alone(saved, precision):
    texts = [*TEXTS, "big " * 100, ""]
    nlp = spacy.load(saved)
    for name in nlp.pipe_names:
        configure(nlp, name, precision=precision)
    for order in (list(COPIES), list(COPIES)[::-1]):
        together = features(nlp, order, texts)
        for head in COPIES:
            assert same(together[head], features(nlp, [head], texts)[head])
    assert not close(together["top1"], together["also_top1"])


@pytest.mark.parametrize("family", ["mpnet", "modernbert", "albert", "deberta-v2"])
def test_other_families_and_listeners_of_all_layers(checkpoint, family, tmp_path):
    groups = {"num_hidden_groups": 2} if family == "albert" else {}
    copies = {"a": {"frozen_layers": 2}, "b": {"frozen_layers": 2, "frozen_dropout": False}}
    tok2vec = listener("ScalarWeighting")
    nlp = with_copies(checkpoint(family, num_hidden_layers=4, **groups), copies, tok2vec)
    train(nlp)
    together = features(nlp, copies)
    for head in copies:
        assert same(together[head], features(nlp, [head])[head])


def test_a_branch_of_all_layers_starts_from_the_fork(deep, layers_run):
    nlp = with_copies(deep, {"mix": {"frozen_layers": 3}}, listener("ScalarWeighting"))
    train(nlp)
    assert heights(layers_run, lambda: nlp(TEXTS[0])) == [1, 1, 1, 2]


def test_replaced_heads_alone_are_batched_as_a_shared_encoder_is(bert, passes, tmp_path):
    def packs(nlp, **options):
        passes.clear()
        assert [doc.text for doc in nlp.pipe(TEXTS * 30, **options)] == TEXTS * 30
        return [lengths for lengths, _ in passes]

    nlp = build(bert, ["parser", "tagger"], piece_budget=100)
    shared = packs(nlp, batch_size=2)
    for head in ("parser", "tagger"):
        replace_listeners(nlp, head, frozen_layers=1)
    train(nlp)
    nlp.remove_pipe("transformer")
    for each in (nlp, reload(nlp, tmp_path)):
        assert packs(each, batch_size=2) == shared
    texts = iter(TEXTS)
    next(nlp.pipe(texts, batch_size=1))
    assert list(texts) == TEXTS[1:]
    pairs = nlp.pipe(zip(TEXTS, "abc", strict=True), as_tuples=True)
    assert [(doc.text, label) for doc, label in pairs] == list(zip(TEXTS, "abc", strict=True))


def test_retokenizing_between_two_branches(saved):
    nlp = spacy.load(saved, exclude=["transformer"])
    docs = list(nlp.pipe(TEXTS, disable=list(COPIES)[1:]))
    with docs[1].retokenize() as retokenizer:
        retokenizer.merge(docs[1][:3])
    layer = nlp.get_pipe("top2").model.get_ref("tok2vec")
    for doc, found in zip(docs, layer.predict(docs), strict=True):
        assert close(found, layer.predict([doc.copy()])[0])


@pytest.mark.parametrize("settings", [{"frozen_dropout": False}, {"dropout": 0.0}])
def test_a_frozen_trunk_runs_once_in_training_and_keeps_no_graph(deep, settings, layers_run):
    nlp = with_copies(deep, dict.fromkeys("abc", {"frozen_layers": 3}), **settings)
    for sgd in (False, None, None):
        layers_run.clear()
        nlp.update(examples(nlp), sgd=sgd)
        assert layers_run == [(1, False), (2, False), (3, False), *[(4, True)] * 3]


def test_frozen_layers_can_keep_their_dropout(deep, layers_run):
    nlp = with_copies(deep, dict.fromkeys("ab", {"frozen_layers": 3, "frozen_dropout": True}))
    assert heights(layers_run, lambda: train(nlp, 1)) == [2, 2, 2, 2]
    assert {height for height, graph in layers_run if graph} == {4}


def test_sharing_the_trunk_trains_as_running_it_does(deep):
    def run(heads, dropout):
        nlp = with_copies(deep, dict.fromkeys(heads, {"frozen_layers": 2}), dropout=dropout)
        train(nlp, sgd=SGD(0.01, use_averages=False))
        return tensors(nlp, "b")["layers.2.ffn.output.weight"], vectors(nlp, "b")

    # Dropout that is too small to drop anything makes each head run the trunk itself.
    for shared, alone in zip(run("ab", 0.0), run("b", 1e-9), strict=True):
        assert close(shared, alone, 1e-4)


def test_a_dropped_pipeline_is_freed_at_once(saved):
    nlp = spacy.load(saved)
    list(nlp.pipe(TEXTS))
    gc.collect()
    dropped = weakref.ref(nlp)
    del nlp
    assert dropped() is None
