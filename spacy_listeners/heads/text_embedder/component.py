"""The `text_embedder` component, which sets `doc.vector` as a sentence model would."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import to_numpy
from thinc.types import Floats2d

from ...errors import ListenersError
from ...pipeline.text_embedder import has_vector, vector
from ...pipeline.vectors import similarity
from ..base import Head


class TextEmbedder(Head):
    """Sets `doc._.text_vector`, which `doc.vector` and `doc.similarity` then use.

    model: Gives `[documents, width]`.

    In training it learns to give the reference's `_.text_vector`, where there is one.
    """

    def is_annotated(self, reference: Doc) -> bool:
        return reference._.text_vector is not None

    def check_labels(self) -> None:
        """It has none: its outputs are the dimensions of a vector."""

    def predict(self, docs: Iterable[Doc]) -> NDArray:
        """The vectors, `[documents, width]`."""
        return to_numpy(self.model.predict(list(docs)))

    def set_annotations(self, docs: Sequence[Doc], vectors: NDArray) -> None:
        for doc, row in zip(docs, vectors, strict=True):
            doc._.text_vector = row.copy()  # A view would keep the whole batch alive.
            self.finish_doc(doc)

    def finish_doc(self, doc: Doc) -> Doc:
        """Make `doc.vector` and `doc.similarity` use `doc._.text_vector`, if that is set."""
        if doc._.text_vector is not None:
            doc.user_hooks.update(vector=vector, has_vector=has_vector, similarity=similarity)
            doc.vector_norm = float(numpy.linalg.norm(doc._.text_vector))  # spaCy caches it.
        return doc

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
