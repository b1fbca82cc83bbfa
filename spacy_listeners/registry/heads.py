"""The registered builders of the models for `token_tagger` and `graph_parser`."""

from thinc.api import Model

from ..heads.graph_parser.model import graph_parser
from ..heads.token_tagger.model import token_tagger


def build_token_tagger(*, tok2vec: Model) -> Model:
    """A model for `token_tagger` or `entity_tagger`, which also sees the words' shapes."""
    return token_tagger(tok2vec)


def build_graph_parser(*, tok2vec: Model, hidden_width: int = 128) -> Model:
    """The model for `graph_parser`."""
    return graph_parser(tok2vec, hidden_width)
