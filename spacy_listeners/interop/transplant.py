"""Reading an old saved model, and moving a head's own parameters into its new one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import srsly
from thinc.api import Model

from ..errors import ListenersError
from .old import Node


def read_model(
    path: Path, root: Model | Node, replaced: Mapping[Model, Node]
) -> dict[Model, dict[str, Any]]:
    """Fill the old nodes with what was saved for them, and return what was saved for the others.

    The old tree is that of `root`, with some layers `replaced`. Thinc saves it breadth first.
    """
    order = [replaced.get(root, root)]  # type: ignore[arg-type]
    for node in order:
        layers = dict.fromkeys(replaced.get(layer, layer) for layer in node.layers)
        order += [layer for layer in layers if layer not in order]
    saved = srsly.msgpack_loads(path.read_bytes())
    if len(saved["nodes"]) != len(order):
        raise _mismatch(f"it has {len(saved['nodes'])} layers, not {len(order)}")
    kept: dict[Model, dict[str, Any]] = {}
    for i, node in enumerate(order):
        entry = {key: values[i] for key, values in saved.items()}
        name = entry["nodes"]["name"]
        if isinstance(node, Node) and node.name in (None, name):
            node.attrs, node.shims = entry["attrs"], entry["shims"]
        elif isinstance(node, Model) and set(node.param_names) == set(entry["params"]):
            kept[node] = entry
        else:
            raise _mismatch(f"it has the layer {name!r} in the place of {node.name!r}")
    return kept


def restore(model: Model, entries: Mapping[Model, dict[str, Any]]) -> None:
    """Load what was saved for a head's own layers. Names and refs stay those of the new model."""
    message = model.to_dict()
    for i, node in enumerate(model.walk()):
        if entry := entries.get(node):
            message["nodes"][i]["dims"] = entry["nodes"]["dims"]
            for key in ("attrs", "params", "shims"):
                message[key][i] = entry[key]
    model.from_dict(message)


def _mismatch(detail: str) -> ListenersError:
    return ListenersError(
        f"Its saved model doesn't fit its config: {detail}. Use the config.cfg that was saved "
        "with it, and check that it loads with its old plugin."
    )
