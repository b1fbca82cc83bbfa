import gc
import pickle
import weakref

import numpy
import pytest
import spacy

from spacy_listeners import ListenersError, ListenersWarning, get_output

from ..support.cached import build
from ..support.checkpoints import N_LAYERS, WIDTH
from ..support.observing import close, same
from ..support.steps import reload, train


@pytest.mark.filterwarnings("error")
def test_vectors_and_similarity_depend_on_context(bert):
    nlp = build(bert)
    a, b = nlp("big cats eat fish"), nlp("dogs see big cats")
    assert same(a[1].vector, a.tensor[1]) and close(a[:2].vector, a.tensor[:2].mean(0))
    assert close(a.vector, a.tensor.mean(0))
    for x, y in [(a[1], b[3]), (a[:2], b[2:]), (a, b), (a, b[1]), (a[0], b[:2])]:
        cosine = x.vector @ y.vector / x.vector_norm / y.vector_norm
        assert x.similarity(y) == pytest.approx(cosine, abs=1e-6) and cosine < 0.9999
    assert pickle.loads(pickle.dumps(a))[1].similarity(b[3]) == a[1].similarity(b[3])


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*W109")
def test_similarity_is_the_same_from_other_processes(bert):
    nlp, texts = build(bert), ["big cats eat fish", "dogs see big cats"]
    (a, b), (x, y) = nlp.pipe(texts), nlp.pipe(texts, n_process=2, batch_size=1)
    assert x[1].similarity(y[3]) == pytest.approx(a[1].similarity(b[3]), abs=1e-5)
    assert x[1].similarity(y[3]) < 0.9999


def test_similarity_to_what_has_no_vector(bert):
    nlp = build(bert)
    for other in (nlp.make_doc("cats"), nlp.vocab["cats"]):
        with pytest.raises(ListenersError, match="same pipeline"):
            nlp("cats").similarity(other)
    with pytest.warns(ListenersWarning, match="empty"):
        assert nlp("cats").similarity(nlp("")) == 0


def test_static_vectors_win(bert):
    nlp = build(bert)
    nlp.vocab.set_vector("cats", numpy.ones(3, "f"))
    doc = nlp("cats chase cats")
    assert doc[0].vector.tolist() == [1, 1, 1] and doc[0].similarity(doc[2]) == 1
    assert doc.tensor.shape == (3, WIDTH)


@pytest.mark.parametrize(("keep", "n_layers"), [("last-layer", 1), ("all-layers", N_LAYERS + 1)])
def test_kept_output(bert, tmp_path, passes, keep, n_layers):
    nlp = reload(build(bert), tmp_path, config={"components.transformer.keep": keep})
    train(nlp, 1)
    passes.clear()
    doc, long, empty = nlp.pipe(["it eats\nfish", "zebras " * 40, ""])
    assert len(passes) == 1
    output = get_output(doc)
    assert output.pieces == ["i", "##t", "eat", "##s", "", "fish"]
    assert output.tokens.tolist() == [0, 0, 1, 1, 2, 3]
    assert output.layers.shape == (n_layers, 6, WIDTH)
    assert get_output(empty).pieces == []
    pieces, tokens, layers = get_output(long)
    assert "".join(pieces).replace("#", "") == "zebras" * 40
    assert close(numpy.stack([layers[-1][tokens == t.i].mean(0) for t in long]), long.tensor)
    assert get_output(pickle.loads(pickle.dumps(nlp))("fish")).pieces == ["fish"]


def test_kept_output_is_never_stale_and_goes_with_its_doc(bert, tmp_path):
    with pytest.raises(ListenersError, match="Set keep"):
        get_output(build(bert)("cats"))
    nlp = reload(build(bert), tmp_path, config={"components.transformer.keep": "last-layer"})
    doc = nlp("new york")
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:])
    with pytest.raises(ListenersError, match="tokens have changed"):
        get_output(doc)
    layers = weakref.ref(get_output(nlp.get_pipe("transformer")(doc)).layers)
    assert layers() is not None
    del doc, retokenizer
    gc.collect()
    assert layers() is None
    with pytest.raises(ListenersError, match="`keep` is 'all'"):
        spacy.load(tmp_path, config={"components.transformer.keep": "all"})
