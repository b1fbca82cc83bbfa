"""`build` and `trained`, but each kind of pipeline is initialized once, and then unpickled.

That takes a fifth of the time. Only bytes are kept, so no pipeline shares layers with a cached one.
"""

import pickle

from spacy.util import fix_random_seed
from thinc.api import get_current_ops

from . import pipelines
from .steps import train

_PICKLES = {}


def build(checkpoint, heads=("tagger",), tok2vec=None, **settings):
    key = repr((checkpoint, list(heads), tok2vec, settings, get_current_ops().name))
    if key not in _PICKLES:
        _PICKLES[key] = pickle.dumps(pipelines.build(checkpoint, heads, tok2vec, **settings))
    nlp = pickle.loads(_PICKLES[key])
    fix_random_seed(0)
    return nlp


def trained(*arguments, **settings):
    """The steps are taken anew, since weights behave differently in the process that made them."""
    train(nlp := build(*arguments, **settings), 2)
    return nlp
