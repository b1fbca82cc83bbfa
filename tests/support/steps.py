"""Training a small pipeline for a few steps, and loading it again."""

import spacy
from thinc.api import Adam

from .corpus import examples
from .pipelines import build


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


def reload(nlp, path, **options):
    nlp.to_disk(path)
    return spacy.load(path, **options)
