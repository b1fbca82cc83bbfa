"""One vector for each document."""

import numpy
import pytest
import spacy
import torch
import transformers
from thinc.api import Model, Softmax_v2, chain

from spacy_listeners import ListenersError, replace_listeners
from spacy_listeners.engine.plan import tokens_of

from ..support.observing import close, same, snapshot_of, weights
from ..support.pipelines import TEXTS, add_encoder, initialize, listener
from ..support.steps import reload, train


@spacy.registry.architectures("test.DocumentSoftmax.v1")
def document_softmax(tok2vec: Model) -> Model:
    return chain(tok2vec, Softmax_v2())


def classifier(checkpoint, pooling, **settings):
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, **settings)
    tok2vec = listener("Document", pooling=pooling)
    model = {"@architectures": "test.DocumentSoftmax.v1", "tok2vec": tok2vec}
    nlp.add_pipe("textcat", config={"model": model})
    return initialize(nlp)


def document_vectors(nlp, texts):
    docs = list(nlp.pipe(texts, disable=["textcat"]))
    return nlp.get_pipe("textcat").model.layers[0].predict(docs)


@pytest.mark.parametrize("pooling", ["start", "mean"])
def test_all_windows_are_pooled(bert, pooling):
    nlp = classifier(bert, pooling, window=12, piece_budget=30)
    texts = [TEXTS[0], " ".join(TEXTS * 3), "", "\n", "cats\nfish"]
    theirs = transformers.AutoModel.from_pretrained(bert)
    for text, found in zip(texts, document_vectors(nlp, texts), strict=True):
        windows, _ = snapshot_of(nlp).windower(tokens_of(nlp.make_doc(text)))
        ids = [window.ids for window in windows if len(window.ids) > 2] or [numpy.array([2, 3])]
        states = [theirs(torch.from_numpy(each)[None]).last_hidden_state[0] for each in ids]
        pooled = torch.cat([each[:1] if pooling == "start" else each for each in states])
        assert close(found, pooled.mean(0).detach().numpy())
    assert document_vectors(nlp, []).shape == (0, 32)


def test_it_trains_the_encoder_and_can_be_replaced(bert, tmp_path):
    nlp = classifier(bert, "mean", dropout=0.0)
    before = weights(nlp)
    losses = train(nlp, 10)
    assert losses[-1]["textcat"] < losses[0]["textcat"] / 2
    assert not same(weights(nlp), before)
    expected = document_vectors(nlp, TEXTS)
    replace_listeners(nlp, "textcat")
    assert same(document_vectors(reload(nlp, tmp_path, exclude=["transformer"]), TEXTS), expected)


def test_an_unknown_pooling(bert):
    with pytest.raises(ListenersError, match='Write "start" or "mean"'):
        classifier(bert, "cls")
