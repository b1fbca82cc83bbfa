"""Our vectors against those of `transformers`."""

import numpy
import pytest
import spacy
import torch
import transformers
from tokenizers import Tokenizer

from spacy_listeners import ListenersError

from .checkpoints import OTHER_TOKENIZERS, TOKENIZERS
from .util import add_encoder, add_head, build, close, initialize, listener, same, vectors

# No piece of these crosses a token boundary.
TEXTS = ["the cats eat fish", "Unbelievably green dogs visit New York", "a"]
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]


def reference(model, tokenizer, texts=TEXTS, pool=torch.mean):
    """`[layers, words, width]`, pooling the pieces of each word between spaces."""
    words = []
    for text in texts:
        encoding = tokenizer.encode(text)
        with torch.no_grad():
            output = model(torch.tensor([encoding.ids]), output_hidden_states=True)
        layers = torch.cat(output.hidden_states)[:, 1:-1]
        owners = torch.tensor([text[:end].count(" ") for _, end in encoding.offsets[1:-1]])
        words += [pool(layers[:, owners == i], dim=1) for i in range(len(text.split()))]
    return torch.stack(words, dim=1).numpy()


def tiny_reference(folder, **options):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    return reference(model, Tokenizer.from_file(f"{folder}/tokenizer.json"), **options)


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:.*its head is left out")
@pytest.mark.parametrize("name", REAL)
def test_real_checkpoints(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    tokenizer.no_padding()
    expected = reference(transformers.AutoModel.from_pretrained(name), tokenizer)
    assert close(vectors(build(name), texts=TEXTS), expected[-1], 1e-4)


@pytest.mark.parametrize("family", TOKENIZERS | OTHER_TOKENIZERS)
def test_every_layer_of_every_family(checkpoint, family):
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


def explicit(family, tokenizer, **settings):
    model = {"family": family, "width": 32, "n_layers": 2, "n_heads": 4, "tokenizer": tokenizer}
    model |= {"@architectures": "spacy-listeners.Transformer.v1", "precision": "fp32", **settings}
    nlp = spacy.blank("en")
    nlp.add_pipe("shared_encoder", "transformer", config={"model": model})
    add_head(nlp, "tagger")
    return initialize(nlp)


@pytest.mark.parametrize("family", TOKENIZERS)
def test_explicit_sizes(checkpoint, family):
    folder = checkpoint(family)
    assert same(vectors(explicit(family, folder, weights=folder)), vectors(build(folder)))
    nlp = explicit(family, folder, width=24)
    before = vectors(nlp)
    assert before.shape[1] == 24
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
