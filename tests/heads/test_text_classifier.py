"""The small head for `textcat` and `textcat_multilabel`."""

import numpy
import pytest
import spacy
import torch
from spacy.training import Example

from spacy_listeners import ListenersError

from ..support.corpus import examples
from ..support.observing import annotations, close
from ..support.pipelines import PATHS, TEXTS, add_encoder, add_head, encoder, initialize, listener
from ..support.steps import adam, reload, train


def classifier(checkpoint, factory="textcat", tok2vec=None, **settings):
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, dropout=0.0)
    settings["@architectures"] = "spacy-listeners.TextClassifier.v1"
    settings["exclusive_classes"] = factory == "textcat"
    add_head(nlp, factory, tok2vec or listener("Document"), **settings)
    return initialize(nlp)


@pytest.mark.parametrize("factory", ["textcat", "textcat_multilabel"])
def test_train_replace_and_add_a_label(bert, tmp_path, factory):
    nlp = classifier(bert, factory)
    optimizer = adam()
    train(nlp, 20, optimizer)
    assert nlp.evaluate(examples(nlp))["cats_macro_f"] == 1
    expected = annotations(nlp, [*TEXTS, ""])
    nlp.replace_listeners("transformer", factory, PATHS)
    nlp.remove_pipe("transformer")
    assert annotations(reload(nlp, tmp_path / "a"), [*TEXTS, ""]) == expected

    assert nlp.get_pipe(factory).add_label("NEW") == 1
    assert nlp(TEXTS[0]).cats == pytest.approx({**expected[0]["cats"], "NEW": 0}, abs=0.02)
    cats = {"ANIMAL": 0.0, "PLACE": 0.0, "NEW": 1.0}
    new = Example.from_dict(nlp.make_doc("bread"), {"cats": cats})
    optimizer.learn_rate = 0.03
    train(nlp, 15, optimizer, [new])
    assert reload(nlp, tmp_path / "b")("bread").cats["NEW"] > 0.5


@pytest.mark.parametrize(
    ("factory", "activation"),
    [("textcat", "tanh"), ("textcat", "relu"), ("textcat_multilabel", "gelu")],
)
def test_scores_and_gradients_equal_torchs(bert, factory, activation):
    nlp = classifier(bert, factory, hidden_width=8, activation=activation)
    head, batch = nlp.get_pipe(factory), examples(nlp)
    tok2vec, hidden, output = head.model.layers
    output.set_param("W", numpy.random.normal(size=(2, 8)).astype("f"))
    batch[0].reference.cats = {}  # As from another head's corpus: it must teach nothing.
    docs = list(nlp.get_pipe("transformer").pipe([each.predicted for each in batch]))

    places = [(layer, name) for layer in (hidden, output) for name in "Wb"]
    params = [torch.tensor(layer.get_param(name), requires_grad=True) for layer, name in places]
    functional = torch.nn.functional
    sums = functional.linear(torch.tensor(tok2vec.predict(docs)), *params[:2])
    logits = functional.linear(getattr(functional, activation)(sums), *params[2:])
    exclusive = factory == "textcat"
    scores = logits.softmax(1) if exclusive else logits.sigmoid()
    assert close(head.predict(docs), scores.detach().numpy())

    truths = torch.tensor([list(each.reference.cats.values()) for each in batch[1:]])
    loss = functional.cross_entropy if exclusive else functional.binary_cross_entropy_with_logits
    loss(logits[1:], truths, reduction="sum").backward()
    nlp.update(batch, sgd=False)
    for (layer, name), param in zip(places, params, strict=True):
        assert close(layer.get_grad(name), param.grad.numpy(), 1e-4)


def test_mistakes(bert):
    for tok2vec in (listener(), listener("Layers"), encoder(bert, wrapped_listener=listener())):
        with pytest.raises(ListenersError, match="needs one vector for each document"):
            classifier(bert, tok2vec=tok2vec)
    with pytest.raises(ListenersError, match="Write one of: tanh, relu, gelu"):
        classifier(bert, hidden_width=8, activation="swish")
    for factory in ("tagger", "textcat", "entity_tagger"):
        nlp = spacy.blank("en")
        add_encoder(nlp, bert)
        add_head(nlp, factory, listener("Document"))
        with pytest.raises(ListenersError, match="a DocumentListener gives one for each document"):
            initialize(nlp)
