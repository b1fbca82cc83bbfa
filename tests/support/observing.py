"""What a pipeline holds and gives, in forms that can be compared."""

import numpy

from spacy_listeners.engine.plan import tokens_of
from spacy_listeners.listeners.layers.transformer import is_transformer

from .pipelines import TEXTS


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


def pieces_of(nlp, doc):
    return snapshot_of(nlp).windower.splitter(doc.text, tokens_of(doc).ends)


def own_ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).ids
