"""Building, training and observing small pipelines."""

import re

import numpy
import spacy
from spacy.kb import InMemoryLookupKB
from thinc.api import Adam, Model, Softmax_v2, chain, concatenate, with_array
from typer.testing import CliRunner

from spacy_listeners.cli import app
from spacy_listeners.engine.plan import tokens_of
from spacy_listeners.layers.transformer import is_transformer

from .corpus import examples

PATHS = ["model.tok2vec"]
TEXTS = ["the cats eat fish", "New York City is very big", "dogs visit York and won't eat bread"]


def encoder(name, **settings):
    architecture = "spacy-listeners.PretrainedTransformer.v1"
    return {"@architectures": architecture, "name": str(name), "precision": "fp32", **settings}


def listener(kind="LastLayer", **settings):
    return {"@architectures": f"spacy-listeners.{kind}Listener.v1", **settings}


@spacy.registry.architectures("test.TwoInputTagger.v1")
def two_input_tagger(left: Model, right: Model) -> Model:
    return chain(concatenate(left, right), with_array(Softmax_v2()))


@spacy.registry.architectures("test.SumOfLayers.v1")
def sum_of_layers(layers: Model) -> Model:
    return chain(layers, Model("sum_of_layers", _sum_layers))


@spacy.registry.architectures("test.LayersTagger.v1")
def layers_tagger(tok2vec: Model) -> Model:
    return chain(sum_of_layers(tok2vec), with_array(Softmax_v2()))


def _sum_layers(model, docs, is_train):
    return [sum(layers) for layers in docs], lambda dY: [[d] * len(docs[0]) for d in dY]


def add_encoder(nlp, checkpoint, name="transformer", **settings):
    return nlp.add_pipe("shared_encoder", name, config={"model": encoder(checkpoint, **settings)})


def add_head(nlp, factory, tok2vec=None, name=None, **model):
    config = {"model": {"tok2vec": tok2vec or listener(), **model}}
    if factory in ("parser", "trainable_lemmatizer"):
        config["min_action_freq" if factory == "parser" else "min_tree_freq"] = 1
    head = nlp.add_pipe(factory, name, config=config)
    if factory == "entity_linker":
        head.set_kb(knowledge_base)
    return head


def knowledge_base(vocab):
    kb = InMemoryLookupKB(vocab, entity_vector_length=3)
    kb.add_entity("Q1", 1, [1, 0, 0])
    kb.add_entity("Q2", 1, [0, 1, 0])
    kb.add_alias("York", ["Q1", "Q2"], [0.5, 0.5])
    return kb


def build(checkpoint, heads=("tagger",), tok2vec=None, **settings):
    """An initialized pipeline."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    add_encoder(nlp, checkpoint, **settings)
    for factory in heads:
        add_head(nlp, factory, tok2vec)
    return initialize(nlp)


def initialize(nlp):
    nlp.initialize(lambda: examples(nlp))
    return nlp


def adam(rate=0.01, **settings):
    return Adam(rate, **{"use_averages": False, "L2": 0.01, **settings})


def train(nlp, steps=3, sgd=None, batch=None, **options):
    """The losses of each step."""
    sgd = sgd or adam()
    return [nlp.update(batch or examples(nlp), sgd=sgd, **options) for _ in range(steps)]


def trained(checkpoint, heads=("tagger",), tok2vec=None, **settings):
    nlp = build(checkpoint, heads, tok2vec, **settings)
    train(nlp)
    return nlp


def vectors(nlp, head="tagger", texts=TEXTS):
    """What the head's listener or wrapper gives it."""
    model = nlp.get_pipe(head).model
    node = next(n for n in model.walk() if n.name == "wrapped_encoder" or "link" in n.attrs)
    before = nlp.pipe_names[: nlp.pipe_names.index(head)]
    docs = list(nlp.pipe(texts, disable=set(nlp.pipe_names) - set(before)))
    return numpy.concatenate(
        [numpy.hstack(v) if type(v) is list else v for v in node.predict(docs)]
    )


def annotations(nlp, texts=TEXTS):
    return [doc.to_json() for doc in nlp.pipe(texts)]


def shim_of(nlp, name="transformer"):
    (node,) = filter(is_transformer, nlp.get_pipe(name).model.walk())
    return node.shims[0]


def snapshot_of(nlp, name="transformer"):
    return shim_of(nlp, name).engine.snapshot


def tensors(nlp, name="transformer"):
    """The weights of a shared encoder, or of a head's own, by name."""
    return {key: w.tensor for key, w in shim_of(nlp, name).engine.contents().weights.items()}


def weights(nlp, name="transformer"):
    """The weights of a shared encoder, or of a head's own, as one array."""
    return numpy.frombuffer(b"".join(shim_of(nlp, name).to_bytes()[2:]), "float32")


def same(a, b):
    return numpy.array_equal(a, b)


def close(a, b, tolerance=1e-5):
    return a.shape == b.shape and numpy.allclose(a, b, rtol=0, atol=tolerance)


def reload(nlp, path, **options):
    nlp.to_disk(path)
    return spacy.load(path, **options)


def training_config(folder, nlp, components=None, **training):
    """A config for `spacy train`, with a corpus in `folder`."""
    corpus = write_corpus(folder / "corpus.spacy")
    config = nlp.config.copy()
    config["paths"].update(train=corpus, dev=corpus)
    config["training"].update({"max_steps": 4, "eval_frequency": 2, **training})
    config["training"]["optimizer"]["learn_rate"] = 0.01
    config["components"].update(components or {})
    return config


def pieces_of(nlp, doc):
    return snapshot_of(nlp).windower.splitter(doc.text, tokens_of(doc).ends)


def own_ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).ids


def run(*arguments, fails=None):
    """Run a command and give its output. `fails` is a pattern for the error that it must print."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == (0 if fails is None else 1), result.output
    assert re.search(fails or "", result.stderr, re.DOTALL), result.stderr
    return result.output


def spacy_run(*arguments):
    result = CliRunner().invoke(spacy.cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def write_corpus(path, copies=1):
    docs = [example.reference for example in examples(spacy.blank("en"))]
    spacy.tokens.DocBin(docs=docs * copies).to_disk(path)
    return str(path)
