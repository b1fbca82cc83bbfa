"""Heads' and encoders' weights behind one interface, and keeping them equal on all ranks."""

from dataclasses import dataclass
from typing import Any

import torch
from spacy.language import Language
from thinc.api import Model, torch2xp, xp2torch
from torch import Tensor

from ..encoder.weights.weight import Weight
from ..engine.engine import Engine
from ..engine.history import Dependent, History
from ..errors import ListenersError
from ..listeners.layers.find import listeners_of
from ..listeners.layers.listener import HeadShim
from ..listeners.layers.transformer import EncoderShim, get_engine, is_transformer, nodes_of
from .ranks import Ranks


@dataclass
class HeadParameter:
    node: Model
    name: str

    @property
    def key(self) -> tuple[int, str]:
        """The key of the parameter's state in the optimizer."""
        return self.node.id, self.name

    @property
    def value(self) -> Tensor:
        return xp2torch(self.node.get_param(self.name))

    def as_array(self, value: Tensor) -> Any:
        """A copy of `value` on this layer's device, which for some layers is always the CPU."""
        return torch2xp(value.to(self.value.device, copy=True), ops=self.node.ops)

    def assign(self, value: Tensor) -> None:
        self.node.set_param(self.name, self.as_array(value))

    @property
    def gradient(self) -> Tensor | None:
        return xp2torch(self.node.get_grad(self.name)) if self.node.has_grad(self.name) else None

    @gradient.setter
    def gradient(self, value: Tensor) -> None:
        self.node.set_grad(self.name, self.as_array(value))


@dataclass
class EncoderParameter:
    engine: Engine
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return self.engine.optimizer_keys.id, self.name

    @property
    def value(self) -> Tensor:
        return self.engine.snapshot.encoder.weights[self.name].tensor

    def as_array(self, value: Tensor) -> Any:
        return torch2xp(value.to(self.value.device, copy=True))

    def assign(self, value: Tensor) -> None:
        self.engine.assign({self.name: Weight(value.to(self.engine.device))})

    @property
    def gradient(self) -> Tensor | None:
        return self.engine.gradients.get(self.name)

    @gradient.setter
    def gradient(self, value: Tensor) -> None:
        self.engine.gradients[self.name] = value


Parameters = dict[str, HeadParameter | EncoderParameter]


def parameters_of(nlp: Language, frozen: list[str]) -> Parameters:
    """Every parameter of the pipeline, by names that are the same in every process."""
    found: Parameters = {}
    for component, pipe in nlp.pipeline:
        for i, node in enumerate(nodes_of(pipe)):
            for name in filter(node.has_param, node.param_names):
                found[f"{component}/{i}/{name}"] = HeadParameter(node, name)
            for shim in node.shims:
                if isinstance(shim, EncoderShim):
                    for name in shim.engine.snapshot.encoder.weights:
                        found[f"{component}/{i}/{name}"] = EncoderParameter(shim.engine, name)
                elif component not in frozen and not isinstance(shim, HeadShim):
                    raise ListenersError(
                        f"{component!r} wraps another library's model, whose gradients cannot be "
                        "summed across ranks. Put it in `frozen_components`, or use `spacy train`."
                    )
    return found


def state_holders(nlp: Language) -> dict[str, History | Dependent]:
    """Each encoder and each listener, as the object that has its `state_id`."""
    found: dict[str, History | Dependent] = {}
    for component, pipe in nlp.pipeline:
        links = {each.layer: each.link for each in listeners_of(pipe)}
        for i, node in enumerate(nodes_of(pipe)):
            if is_transformer(node):
                found[f"{component}/{i}"] = get_engine(node).history
            elif link := links.get(node):
                found[f"{component}/{i}"] = link
    return found


def assign_if_different(parameter: HeadParameter | EncoderParameter, value: Tensor) -> None:
    """Assign only a changed value, so that copies of an encoder go on sharing equal tensors."""
    if not torch.equal(parameter.value, value.to(parameter.value.device)):
        parameter.assign(value)


def copy_from_first(parameters: Parameters, ranks: Ranks) -> None:
    for parameter in parameters.values():
        assign_if_different(parameter, ranks.from_first(parameter.value))


def sum_gradients(parameters: Parameters, ranks: Ranks) -> None:
    """Sum each parameter's gradient over all ranks. One that no rank has stays `None`."""
    if ranks.size == 1:
        return
    mine = {name for name, parameter in parameters.items() if parameter.gradient is not None}
    names = sorted(set().union(*ranks.gather(mine)))
    totals = [
        torch.zeros_like(p.value) if (own := p.gradient) is None else own.to_dense().contiguous()
        for p in map(parameters.__getitem__, names)
    ]
    ranks.sum(totals)
    for name, total in zip(names, totals, strict=True):
        parameters[name].gradient = total
