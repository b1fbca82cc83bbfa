"""The hooks through which `doc.vector` reads what a `text_embedder` has set."""

from typing import Any

from spacy.tokens import Doc

# spaCy saves a Doc's extensions, but neither its `vector` nor its hooks. So the vector lives in an
# extension, and hooks make `doc.vector` read it.
if not Doc.has_extension("text_vector"):
    Doc.set_extension("text_vector", default=None)


# `Span.as_doc` hands these on to a Doc without a `text_vector`, which then has the span's vector.


def has_vector(doc: Doc) -> bool:
    return doc._.text_vector is not None or doc[:].has_vector


def vector(doc: Doc) -> Any:
    return doc[:].vector if doc._.text_vector is None else doc._.text_vector
