from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Family:
    """How a family's Hugging Face checkpoints map onto our network."""

    read_config: Callable[[Mapping[str, Any]], dict[str, Any]]
    """From `config.json` to the fields of `EncoderConfig`."""
    prefix: str
    """What the names of the encoder's tensors start with when there is a task head."""
    modules: Mapping[str, tuple[str, ...]]
    """Our modules, each with theirs that are stacked to make it. `{}` is a layer's number."""

    def hf_names(self, name: str) -> list[str]:
        """The checkpoint's tensors that make up one of ours."""
        *path, kind = name.split(".")
        numbers = [part for part in path if part.isdigit()]
        module = ".".join("{}" if part.isdigit() else part for part in path)
        return [f"{theirs.format(*numbers)}.{kind}" for theirs in self.modules[module]]
