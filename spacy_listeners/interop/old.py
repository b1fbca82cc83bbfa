"""Reading the config blocks and the saved models of another plugin's pipeline."""

import io
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import srsly
import torch
from thinc.api import Model
from torch import Tensor

from ..engine.origin import Parts
from ..errors import ListenersError


@dataclass(eq=False)
class Node:
    """A layer of the old model. Thinc saves a tree as a flat list, so its shape must be known."""

    name: str | None
    """The layer's name in the saved model, or `None` if any name will do."""
    layers: list[Any] = field(default_factory=list)
    attrs: Mapping[str, bytes] = field(default_factory=dict)
    shims: list[bytes] = field(default_factory=list)

    def attr(self, name: str) -> Any:
        return srsly.msgpack_loads(self.attrs[name])


@dataclass
class OldEncoder:
    """How to convert an encoder of another plugin."""

    block: dict[str, Any]
    """The config block that takes the place of the old one."""
    tree: Node
    read: Callable[[], Parts]
    """Converts the weights and the tokenizer. Call it once `tree` holds what was saved."""


@dataclass
class OldListener:
    """How to convert a listener of another plugin."""

    block: dict[str, Any]
    """The config block that takes the place of the old one."""
    tree: Node
    pooling: Node
    """The node whose one layer is the pooling."""
    encoder: OldEncoder | None = None
    """The encoder inside this listener, if the head has one of its own."""
    read_mix: Callable[[], dict[str, Tensor]] | None = None
    """Reads the parameters of scalar weighting, if the listener has it."""


def kind_of(block: Mapping[str, Any], known: Collection[str], key: str = "@architectures") -> str:
    """A block's registered name without the plugin's prefix. It must be one of `known`."""
    plugin, _, kind = str(block.get(key)).partition(".")
    if kind not in known or plugin not in ("spacy-transformers", "spacy-curated-transformers"):
        raise ListenersError(
            f"{block.get(key)!r} cannot be converted. In its place, these can: {', '.join(known)}."
        )
    return kind


def our_encoder(pieces: str, window: int, stride: int, name: str | None) -> dict[str, Any]:
    if stride > window:
        raise ListenersError(
            f"A stride of {stride} with a window of {window} skips text, and cannot be converted."
        )
    return {
        "@architectures": "spacy-listeners.PretrainedTransformer.v1",
        "name": name,
        "pieces": pieces,
        "window": window,
        "overlap": window - stride,
    }


def our_listener(kind: str, old: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: old[key] for key in ("upstream", "grad_factor", "width", "pooling") if key in old}
    return {"@architectures": f"spacy-listeners.{kind}Listener.v1", **kept}


def read_torch_shim(node: Node) -> dict[str, Tensor]:
    state = srsly.msgpack_loads(node.shims[0])["state"]
    return torch.load(io.BytesIO(state), map_location="cpu", weights_only=True)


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
