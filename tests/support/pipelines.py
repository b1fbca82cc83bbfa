"""Building small pipelines."""

import spacy
from spacy.kb import InMemoryLookupKB
from thinc.api import Model, Softmax_v2, chain, concatenate, with_array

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
