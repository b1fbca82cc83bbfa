"""Choosing the piece whose vector a token gets, for a model that was trained to tag pieces.

spaCy keeps "@Maria" and "town(Berlin" whole, and such a model finds the name in a later piece.
"""

from collections.abc import Callable
from typing import Any

from thinc.api import Model, to_numpy
from thinc.types import Floats2d, Ragged

NAME = "reduce_marked"


def reduce_marked() -> Model[Ragged, Floats2d]:
    """From `[pieces, width]` to `[tokens, width]`: each token's first piece whose tag isn't `O`.

    A token gets its first piece if all are `O`, or if `share_classifier` hasn't been called.
    """
    return Model(NAME, forward, attrs={"classifier": {}})


def share_classifier(tagger: Model, outside: int) -> None:
    """Give the pooling in a tagger's model the output layer's weights, as they are now.

    The pooling gets a copy: replacing a listener would break a reference to a layer outside it.

    outside: Which of the outputs is `O`.
    """
    nodes = {node.name: node for node in tagger.walk()}
    # After a linear map, the output layer reads other vectors than the pooling does.
    if NAME in nodes and "linear_map" not in nodes and tagger.has_ref("output_layer"):
        layer = tagger.get_ref("output_layer")
        weights = {name: to_numpy(layer.get_param(name)).copy() for name in "Wb"}
        nodes[NAME].attrs["classifier"] = {**weights, "outside": outside}


def forward(model: Model, pieces: Ragged, is_train: bool) -> tuple[Floats2d, Callable]:
    ops, classifier = model.ops, model.attrs["classifier"]
    vectors: Any = pieces.dataXd
    ends: Any = pieces.lengths.cumsum()
    chosen = ends - pieces.lengths
    if classifier and classifier["W"].shape[1] == vectors.shape[1]:
        logits = vectors @ ops.asarray(classifier["W"]).T + ops.asarray(classifier["b"])
        marked = ops.xp.append(logits.argmax(axis=1) != classifier["outside"], True).nonzero()[0]
        following = marked[marked.searchsorted(chosen)]
        chosen = ops.xp.where(following < ends, following, chosen)

    def backprop(d_chosen: Floats2d) -> Ragged:
        d_vectors = ops.alloc2f(*vectors.shape)
        d_vectors[chosen] = d_chosen
        return Ragged(d_vectors, pieces.lengths)

    return vectors[chosen], backprop
