"""The hooks through which a `Doc`, its spans and its tokens get a `text_embedder`'s vectors."""

from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc, Span, Token
from thinc.api import Model, to_numpy

EMBEDDER = "embedder"
"""The key of a Doc's `Embedder` in `user_span_hooks`, which copies and pickles take along."""

# spaCy saves a Doc's extensions, but neither its `vector` nor its hooks. So the vector lives in an
# extension, and hooks make `doc.vector` read it.
if not Doc.has_extension("text_vector"):
    Doc.set_extension("text_vector", default=None)


class Embedder:
    """Lets a Doc find its embedding model. A pickled Doc holds only the key, and not the weights.

    model: Gives `[documents, width]`. It is `None` in a process that doesn't have it.
    """

    def __init__(self, model: Model | None, key: str = "") -> None:
        self.model, self.key = model, key or uuid4().hex
        _EMBEDDERS[self.key] = self

    def __reduce__(self) -> tuple:
        return find_embedder, (self.key,)


_EMBEDDERS: WeakValueDictionary[str, Embedder] = WeakValueDictionary()


def find_embedder(key: str) -> Embedder:
    return _EMBEDDERS.get(key) or Embedder(None, key)


def embedding(part: Doc | Span | Token) -> NDArray:
    """The embedding of this text alone, or an empty array if this process lacks the model."""
    doc, span = part.doc, _as_span(part)
    if (stored := _stored(span)) is not None:
        return stored
    model = _model_of(doc)
    if model is None:
        return numpy.zeros(0, "float32")
    spaces = [bool(token.whitespace_) and token.i < span.end - 1 for token in span]
    alone = Doc(doc.vocab, [token.text for token in span], spaces)
    return to_numpy(model.predict([alone]))[0]


def has_embedding(part: Doc | Span | Token) -> bool:
    return _model_of(part.doc) is not None or _stored(_as_span(part)) is not None


def _model_of(doc: Doc) -> Model | None:
    return doc.user_span_hooks[EMBEDDER].model  # type: ignore[attr-defined]


def _as_span(part: Doc | Span | Token) -> Span:
    return part.doc[part.i : part.i + 1] if isinstance(part, Token) else part[:]


def _stored(span: Span) -> NDArray | None:
    return span.doc._.text_vector if len(span) == len(span.doc) else None


# `Span.as_doc` copies the next two hooks to a Doc that has no `text_vector`, so they fall back on
# the span hooks.


def has_vector(doc: Doc) -> bool:
    return doc._.text_vector is not None or doc[:].has_vector


def vector(doc: Doc) -> Any:
    return doc[:].vector if doc._.text_vector is None else doc._.text_vector
