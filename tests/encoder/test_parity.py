"""Our vectors against those of `transformers`."""

import numpy
import pytest
import spacy
import torch
import transformers

from spacy_listeners import ListenersError

from ..support.checkpoints import OTHER_TOKENIZERS, TOKENIZERS
from ..support.observing import close, same, vectors
from ..support.parity import REAL, TEXTS, explicit, reference, tiny_reference
from ..support.pipelines import add_encoder, add_head, build, initialize, listener


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:.*its head is left out")
@pytest.mark.parametrize("name", REAL)
def test_real_checkpoints(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    tokenizer.no_padding()
    expected = reference(transformers.AutoModel.from_pretrained(name), tokenizer)
    assert close(vectors(build(name), texts=TEXTS), expected[-1], 1e-4)


@pytest.mark.cpu
@pytest.mark.parametrize("family", TOKENIZERS | OTHER_TOKENIZERS)
@pytest.mark.parametrize("kernel", ["", "none"], ids=["native", "torch"])
def test_every_layer_of_every_family(checkpoint, family, kernel, monkeypatch):
    monkeypatch.setenv("SPACY_LISTENERS_KERNEL", kernel)
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint(family))
    add_head(nlp, "tagger", listener("Layers"), **{"@architectures": "test.LayersTagger.v1"})
    expected = numpy.hstack(list(tiny_reference(checkpoint(family))))
    assert close(vectors(initialize(nlp), texts=TEXTS), expected, 1e-4)


def test_albert_with_groups_and_full_width_embeddings(checkpoint):
    folder = checkpoint("albert", num_hidden_layers=4, num_hidden_groups=2, embedding_size=32)
    assert close(vectors(build(folder), texts=TEXTS), tiny_reference(folder)[-1], 1e-4)


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_distances_in_a_long_window(checkpoint, family):
    folder = checkpoint(family, max_position_embeddings=1024)
    texts = [" ".join(TEXTS * 9), "the cats"]
    nlp = build(folder, window=1000)
    assert close(vectors(nlp, texts=texts), tiny_reference(folder, texts=texts)[-1], 1e-4)


def test_pooling(bert):
    nlp = build(bert, tok2vec=listener(pooling={"@layers": "reduce_max.v1"}))
    assert close(vectors(nlp, texts=TEXTS), tiny_reference(bert, pool=torch.amax)[-1], 1e-4)


def test_scalar_weighting_starts_as_the_mean(bert):
    nlp = build(bert, tok2vec=listener("ScalarWeighting"))
    assert close(vectors(nlp, texts=TEXTS), tiny_reference(bert).mean(axis=0), 1e-4)


@pytest.mark.parametrize("family", TOKENIZERS)
def test_explicit_sizes(checkpoint, family):
    folder = checkpoint(family)
    assert same(vectors(explicit(family, folder, weights=folder)), vectors(build(folder)))
    assert vectors(explicit(family, folder, width=24)).shape[1] == 24


def test_random_weights_of_explicit_sizes_survive_replacement_and_saving(bert):
    nlp = explicit("bert", bert, width=24)
    before = vectors(nlp)
    nlp.replace_listeners("transformer", "tagger", ["model.tok2vec"])
    assert same(
        vectors(spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())), before
    )


@pytest.mark.parametrize(
    ("size", "message"),
    [({"n_heads": 2}, "n_heads = 2.*n_heads = 4"), ({"n_layers": 3}, "n_layers = 3.*n_layers = 2")],
)
def test_explicit_sizes_must_fit_the_weights(bert, size, message):
    with pytest.raises(ListenersError, match=message):
        explicit("bert", bert, weights=bert, **size)
