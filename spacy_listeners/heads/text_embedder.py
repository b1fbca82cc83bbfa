"""The `text_embedder` component, which sets `doc.vector` as a sentence model would."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import to_numpy
from thinc.types import Floats2d

from ..errors import ListenersError
from ..pipeline.text_embedder import (
    EMBEDDER,
    Embedder,
    embedding,
    has_embedding,
    has_vector,
    vector,
)
from ..pipeline.vectors import similarity
from .base import Head


class TextEmbedder(Head):
    """Sets `doc._.text_vector`, which `doc.vector` and `doc.similarity` then use.

    model: Gives `[documents, width]`.

    A span's or a token's vector is the embedding of its text alone, computed when it is read.
    In training, the head learns to give the reference's `_.text_vector`, where there is one.
    """

    _embedder = Embedder(None)

    def is_annotated(self, reference: Doc) -> bool:
        return reference._.text_vector is not None

    def check_labels(self) -> None:
        """An embedder needs no labels: its outputs are the dimensions of a vector."""

    def predict(self, docs: Iterable[Doc]) -> NDArray:
        """The vectors, `[documents, width]`."""
        return to_numpy(self.model.predict(list(docs)))

    def set_annotations(self, docs: Sequence[Doc], vectors: NDArray) -> None:
        for doc, row in zip(docs, vectors, strict=True):
            doc._.text_vector = row.copy()  # A view would keep the whole batch alive.
            self._add_hooks(doc)

    def _add_hooks(self, doc: Doc) -> Doc:
        """Make `.vector` and `.similarity` use this model, if `doc._.text_vector` is set."""
        if (own := doc._.text_vector) is None:
            return doc
        if self._embedder.model is not self.model:
            self._embedder = Embedder(self.model)
        doc.user_hooks.update(vector=vector, has_vector=has_vector, similarity=similarity)
        doc.vector_norm = float(numpy.linalg.norm(own))  # spaCy caches the norm.
        doc.user_span_hooks[EMBEDDER] = self._embedder  # type: ignore[assignment]
        for hooks in (doc.user_span_hooks, doc.user_token_hooks):
            hooks["similarity"] = similarity
            # Merging tokens adds `span.vector` to the static vectors, so it needs their width.
            if not doc.vocab.vectors_length:
                hooks.update(vector=embedding, has_vector=has_embedding)
        return doc

    def finish_doc(self, doc: Doc) -> Doc:
        """Drop `doc.tensor`, whose mean a Doc that lost its hooks would give as `doc.vector`."""
        if doc._.text_vector is not None:
            doc.tensor = numpy.zeros((0,), "float32")
        return self._add_hooks(doc)

    def get_loss(self, examples: Iterable[Example], vectors: Floats2d) -> tuple[float, Floats2d]:
        """The squared distance to the references' vectors, and its gradient."""
        gradient: Any = numpy.zeros(vectors.shape, "float32")
        for i, (example, found) in enumerate(zip(examples, to_numpy(vectors), strict=True)):
            if (truth := self._truth(example, len(found))) is not None:
                gradient[i] = found - truth
        return float((gradient**2).sum()), self.model.ops.asarray2f(gradient)

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, float]:
        """`vector_cosine`: the mean cosine with the references' vectors, if they have any."""
        cosines = []
        for example in examples:
            found = example.predicted._.text_vector
            if (truth := self._truth(example, len(found))) is not None:
                lengths = numpy.linalg.norm(found) * numpy.linalg.norm(truth)
                cosines.append(found @ truth / (lengths or 1))
        return {"vector_cosine": float(numpy.mean(cosines))} if cosines else {}

    def _truth(self, example: Example, width: int) -> NDArray | None:
        truth = example.reference._.text_vector
        if truth is not None and numpy.shape(truth) != (width,):
            raise ListenersError(
                f"{self.name!r} gives vectors of width {width}, and a reference's `text_vector` "
                f"has the shape {numpy.shape(truth)}. Use vectors of that width."
            )
        return truth
