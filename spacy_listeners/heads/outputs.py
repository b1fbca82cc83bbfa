"""The last layer of a head's model, which has an output for each label."""

from typing import Any

from thinc.api import Model

from ..encoder.encoder import only_int8

NEW_LABEL_BIAS = -5.0
"""A label that is added after training starts with this bias: unlikely, but quick to learn."""


def output_layer(model: Model) -> Any:
    """The last layer that has a matrix `W`, which is `[outputs, inputs]`, and a bias `b`."""
    return [node for node in model.walk(order="dfs_pre") if "W" in node.param_names][-1]


def grow_outputs(model: Model, n_outputs: int) -> Model:
    """Make room for more labels in an initialized model. The old outputs stay as they are."""
    old = output_layer(model)
    if not old.has_param("W"):
        return model
    if old.get_param("W").dtype == "int8":
        raise only_int8("add labels to its heads")
    n_new, xp = n_outputs - old.get_dim("nO"), old.ops.xp
    new = old.copy()  # The copy has a new id, so an optimizer won't apply moments of the old shape.
    model.replace_node(old, new)
    parameters = {name: new.get_param(name) for name in new.param_names if new.has_param(name)}
    for name in parameters:
        new.set_param(name, None)  # Thinc resizes no layer that has parameters.
    for node in model.walk():
        if node.has_dim("nO") and new in node.walk():
            node.set_dim("nO", n_outputs, force=True)
    for name, values in parameters.items():
        new.set_param(name, values)
    for name, start in (("W", 0), ("b", NEW_LABEL_BIAS)):
        values = old.get_param(name)
        added = xp.zeros((n_new, *values.shape[1:]), values.dtype)
        new.set_param(name, xp.concatenate([values, added + start]))
        if old.has_grad(name):
            new.set_grad(name, xp.concatenate([old.get_grad(name), added]))
    return model
