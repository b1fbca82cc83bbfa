"""What an encoder gives its listeners."""

from collections.abc import Callable
from typing import NamedTuple

from spacy.attrs import ORTH, SPACY
from spacy.tokens import Doc
from thinc.types import Floats3d

from ..pieces.splitter import Ints


class View(NamedTuple):
    """The form in which a listener wants output. Only forms that are wanted are kept."""

    all_layers: bool
    pieces: bool
    """A row for each piece, rather than their mean for each token."""


TOKEN_VECTORS = View(all_layers=False, pieces=False)


class Output(NamedTuple):
    """One view of one document."""

    rows: Floats3d
    """`[layers, tokens or pieces, width]`"""
    lengths: Ints
    """How many pieces each token has."""


Backprop = Callable[[list[Floats3d]], None]
"""Takes the gradient of each document's rows."""


def tokens_key(doc: Doc) -> bytes:
    """All about a document that its output depends on."""
    return doc.to_array([ORTH, SPACY]).tobytes()
