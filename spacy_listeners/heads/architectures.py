"""The registered builders of our heads' models."""

from thinc.api import Model

from .graph_parser.model import graph_parser
from .text_classifier.model import text_classifier
from .text_embedder.model import text_embedder
from .token_tagger.model import token_tagger


def build_token_tagger(*, tok2vec: Model) -> Model:
    """A model for `token_tagger` or `entity_tagger`, which also sees the words' shapes."""
    return token_tagger(tok2vec)


def build_graph_parser(*, tok2vec: Model, hidden_width: int = 128) -> Model:
    """The model for `graph_parser`."""
    return graph_parser(tok2vec, hidden_width)


def build_text_classifier(
    *,
    tok2vec: Model,
    exclusive_classes: bool,
    hidden_width: int | None = None,
    activation: str = "tanh",
) -> Model:
    """A model for `textcat` or `textcat_multilabel`, on a `DocumentListener`."""
    return text_classifier(tok2vec, exclusive_classes, hidden_width, activation)


def build_text_embedder(
    *,
    tok2vec: Model,
    widths: list[int] | None = None,
    activations: list[str] | None = None,
    normalize: bool = False,
) -> Model:
    """A model for `text_embedder`: a `DocumentListener`, and a dense layer of each width."""
    return text_embedder(tok2vec, widths or [], activations or [], normalize)
