"""What a module in this folder says about its family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..config import EncoderConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Family:
    """How a family's Hugging Face checkpoints map onto our network."""

    model_types: tuple[str, ...]
    keys: Mapping[str, str]
    """The fields of `EncoderConfig` that `config.json` states, each with its key there."""
    defaults: Mapping[str, Any]
    """The values of keys that `config.json` may lack."""
    complete: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda hf: {}
    """Computes keys to add to `config.json`, where older files write a setting in another way."""
    derive: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda hf: {}
    """Computes, from `config.json`, the fields of `EncoderConfig` that have no key there."""
    required: Mapping[str, Any] = field(default_factory=dict)
    """Keys with the one value that is supported. Others would load, but compute something else."""
    prefix: str
    """What the names of the encoder's tensors start with when there is a task head."""
    names: Mapping[str, tuple[str, ...]]
    """Our modules, each with theirs that are stacked to make it. `{}` is a layer's number."""
    modules: str | None = None
    """The file in `modules/` that has the family's own `embeddings` or `layer`, if it has any."""

    @property
    def embeddings(self) -> Callable[[EncoderConfig], "nn.Module"]:
        from ..modules import blocks

        return getattr(self._own_modules(), "embeddings", blocks.embeddings)

    @property
    def layer(self) -> Callable[[EncoderConfig, int], "nn.Module"]:
        from ..modules import blocks

        return getattr(self._own_modules(), "layer", blocks.post_norm_layer)

    def _own_modules(self) -> object:
        """They are imported late, so that reading a checkpoint needs no torch."""
        return self.modules and import_module(f".modules.{self.modules}", __package__)

    def hf_names(self, name: str) -> list[str]:
        """The names of the checkpoint's tensors that are stacked to make our weight `name`."""
        *path, kind = name.split(".")
        numbers = [part for part in path if part.isdigit()]
        module = ".".join("{}" if part.isdigit() else part for part in path)
        return [f"{theirs.format(*numbers)}.{kind}" for theirs in self.names[module]]
