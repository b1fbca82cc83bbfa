"""What an encoder gives its listeners."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from spacy.attrs import ORTH, SPACY
from spacy.tokens import Doc
from thinc.types import Floats3d

from ..encoder.pieces.splitter import Ints

Rows = Literal["tokens", "pieces", "start", "mean"]


class View(NamedTuple):
    """The form in which a reader wants output. Only forms that someone wants are gathered."""

    all_layers: bool
    rows: Rows
    """A row for each token (the mean of its pieces), a row for each piece, or one row for the
    document: the mean of its windows' start markers, or of all their pieces and markers."""

    @property
    def is_document(self) -> bool:
        return self.rows in ("start", "mean")


TOKEN_VECTORS = View(all_layers=False, rows="tokens")


class Output(NamedTuple):
    """One view of one document."""

    rows: Floats3d
    """`[layers, rows, width]`"""
    lengths: Ints
    """How many pieces each token has."""


Backprop = Callable[[list[Floats3d]], None]
"""Takes the gradient of each document's rows, or an empty list if there is nothing to teach."""


def tokens_key(doc: Doc) -> bytes:
    """The words and spaces of a document, which are all that its output depends on."""
    return doc.to_array([ORTH, SPACY]).tobytes()
