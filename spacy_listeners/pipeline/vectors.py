"""What users can read from a finished `Doc`: similarity, and the output for each piece."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from thinc.api import to_numpy
from thinc.types import Floats3d

from ..encoder.pieces.cues import PIECE_MASK
from ..encoder.pieces.splitter import Ints
from ..encoder.pieces.windows import Windower
from ..engine.output import Output, View, tokens_key
from ..engine.plan import tokens_of
from ..errors import ListenersError, ListenersWarning
from .text_embedder import EMBEDDER, embedding

KEPT_VIEWS = {
    "last-layer": View(all_layers=False, rows="pieces"),
    "all-layers": View(all_layers=True, rows="pieces"),
}
_KEPT: WeakKeyDictionary[Doc, tuple[bytes, Output, Windower]] = WeakKeyDictionary()


class PieceOutput(NamedTuple):
    pieces: list[str]
    """Each piece as a string. A token that has no piece has one entry, the empty string."""
    tokens: Ints
    """The index of each piece's token."""
    layers: Floats3d
    """`[layers, pieces, width]`"""


def keep_output(doc: Doc, output: Output, windower: Windower) -> None:
    _KEPT[doc] = tokens_key(doc), output, windower


def get_output(doc: Doc) -> PieceOutput:
    """The pieces of a document and their vectors, if its shared encoder has `keep` set."""
    key, output, windower = _KEPT.get(doc, (None, None, None))
    if output is None or windower is None:
        raise ListenersError(
            'No output was kept for this document. Set keep = "last-layer" or "all-layers" on the '
            "shared encoder's component. It isn't saved or copied with a Doc, so use n_process=1."
        )
    if key != tokens_key(doc):
        raise ListenersError(
            "The document's tokens have changed since it was encoded. Call the shared encoder on "
            'it again, as in `nlp.get_pipe("transformer")(doc)`.'
        )
    windows, counts = windower(tokens_of(doc))
    pieces = [""] * counts.sum()
    for window in windows:
        for row, id_ in zip(window.rows, window.ids[window.positions] & PIECE_MASK, strict=True):
            if id_ != windower.splitter.start_id:  # The marker stands in for a missing piece.
                pieces[row] = windower.splitter.spell(id_)
    return PieceOutput(pieces, numpy.arange(len(doc)).repeat(counts), output.rows)


def use_contextual_similarity(docs: Sequence[Doc]) -> None:
    """Set our `similarity` hook, because spaCy's gives 1 for equal words in any context."""
    for doc in docs:
        if not doc.vocab.vectors.size:
            for hooks in (doc.user_hooks, doc.user_span_hooks, doc.user_token_hooks):
                hooks.setdefault("similarity", similarity)


def similarity(a: Any, b: Any) -> float:
    """The cosine of two texts' vectors. Pickled Docs name this function, so it cannot move."""
    if not len(a) or (hasattr(b, "__len__") and not len(b)):
        warnings.warn("An empty text is similar to nothing.", ListenersWarning, stacklevel=2)
        return 0.0
    x, y = _vector_of(a), _vector_of(b)
    if not x.size or x.shape != y.shape:
        raise ListenersError(
            "One of the two texts has no vector of this model. Run it through the same pipeline."
        )
    return float(x @ y) / (float(x @ x) * float(y @ y) or 1.0) ** 0.5


def _vector_of(part: Any) -> NDArray:
    """The vector of a `Doc`, `Span`, `Token` or `Lexeme`, on the CPU. Empty if it has none."""
    if hasattr(part, "doc") and EMBEDDER in part.doc.user_span_hooks:
        return embedding(part)
    return to_numpy(part.vector) if part.has_vector else numpy.zeros(0)
