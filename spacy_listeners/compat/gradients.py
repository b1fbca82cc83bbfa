"""Thinc's private table of a layer's gradients."""

from thinc.api import Model


def drop_gradients(layer: Model) -> None:
    """Thinc can only set them to zero, and then still steps the layer by momentum and decay."""
    layer._params._grads.clear()
