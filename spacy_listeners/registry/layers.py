"""The registered Thinc layers."""

from thinc.api import Model, registry


@registry.layers("spacy-listeners.reduce_marked.v1")
def build_reduce_marked() -> Model:
    """Pooling for an `entity_tagger`: a token's first piece that it marks, or else the first."""
    from ..heads.entity_tagger.pooling import reduce_marked

    return reduce_marked()
