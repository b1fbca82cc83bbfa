"""A Hugging Face model's head, in the form that both `import` and `export` use."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from ..encoder.checkpoint import is_float


class HubLinear(NamedTuple):
    weight: NDArray
    """`[outputs, inputs]`"""
    bias: NDArray
    """`[outputs]`"""


@dataclass
class HubHead:
    """What a spaCy component needs to give the output of a Hugging Face model's head."""

    factory: str
    config: dict[str, Any]
    """The component's config block, without `factory`."""
    linears: list[HubLinear]
    """The head's layers, from the encoder up."""
    labels: list[str] = field(default_factory=list)
    """In the order of the last layer's outputs."""
    encoder_settings: dict[str, Any] = field(default_factory=dict)
    lowercase: bool = False
    """Whether texts are lowercased before the tokenizer's own normalization."""
    name: str | None = None
    """The component's name, if it isn't the factory's."""
    notes: list[str] = field(default_factory=list)
    """Lines that `import` prints about the head."""


class Task(NamedTuple):
    """What `export` adds to an encoder's checkpoint to make a classifier's."""

    prefix: str
    """What the names of the encoder's tensors start with."""
    hf: dict[str, Any]
    """The whole `config.json`."""
    tensors: dict[str, NDArray]


class Unfit(Exception):
    """A head cannot be imported or exported. The message follows its name, and gives the cause."""


def listener_block(kind: str, pooling: Any) -> dict[str, Any]:
    return {"@architectures": f"spacy-listeners.{kind}Listener.v1", "pooling": pooling}


def take_linear(
    tensors: dict[str, NDArray], name: str, n_inputs: int, bias: bool = True
) -> HubLinear:
    """Remove a linear layer from a checkpoint's tensors, and give a copy in fp32.

    bias: Whether the checkpoint has a bias for this layer. If not, the result has zeros.
    """
    for key in (f"{name}.weight", *[f"{name}.bias"] * bias):
        if key not in tensors or not (
            is_float(tensors[key]) and numpy.isfinite(tensors[key]).all()
        ):
            raise Unfit(
                f"its tensor {key} is missing, quantized or not finite. Download or save it again."
            )
    weight = tensors.pop(f"{name}.weight").astype("float32")
    offsets = numpy.zeros(weight.shape[:1], "float32")
    if bias:
        offsets = tensors.pop(f"{name}.bias").astype("float32")
    if weight.shape != (*offsets.shape, n_inputs):
        raise Unfit(
            f"its layer {name} has the shape {tuple(weight.shape)}, and must take {n_inputs} "
            "inputs. Use the config.json that was saved with these weights."
        )
    return HubLinear(weight, offsets)


def name_linear(name: str, linear: HubLinear) -> dict[str, NDArray]:
    """The reverse of `take_linear`."""
    return {f"{name}.weight": linear.weight, f"{name}.bias": linear.bias}
