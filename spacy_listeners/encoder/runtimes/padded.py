"""The backend for all other families: a `transformers` model, on windows of similar length."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ...errors import ListenersError
from ..config import EncoderConfig
from ..modules.dense import Dense
from ..modules.network import Network, SkipInit, in_training

SHORTEST_SHARE = {"padded": 0.75, "unpadded": 1.0}
"""By backend: how short a window in a batch may be, beside the longest."""


def import_transformers(family: object) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ListenersError(
            f"The model family {family!r} runs through the transformers package. Install "
            "the `transformers` extra: pip install 'spacy-listeners[transformers]'"
        ) from error
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise ListenersError(
            f"The model family {family!r} is not known to transformers {transformers.__version__}, "
            "and a checkpoint's own code is never run. Check `model_type` in its config.json, or "
            "upgrade transformers."
        )
    return transformers


class _FloatDense(Dense):
    """A linear layer that may multiply in half precision, but always returns fp32.

    Under autocast as a whole, some models' own code mixes number formats and fails, as DeBERTa's
    and X-MOD's does. So autocast is on only within these layers.
    """

    autocast: torch.dtype | None = None
    """The format that training multiplies in, unless it is fp32."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, self.autocast, self.training and bool(self.autocast)):
            return super().forward(x).float()


class PaddedNetwork(Network):
    def __init__(self, config: EncoderConfig, checkpointing: bool, dropout: float | None) -> None:
        super().__init__()
        transformers = import_transformers(config.family)
        hf = dict(config.hf)
        if dropout is not None:
            hf |= {key: dropout for key in hf if "dropout" in key and type(hf[key]) is float}
        hf_config = transformers.CONFIG_MAPPING[config.family].from_dict(hf)
        # Not on the meta device, which would lose its buffers. Untouched memory costs nothing.
        # Some models draw numbers anyway, which must not move the user's random sequence.
        with SkipInit(), torch.random.fork_rng(devices=[]):
            self.model = transformers.AutoModel.from_config(hf_config, trust_remote_code=False)
        with torch.device("meta"), SkipInit():
            for name, module in list(self.named_modules()):
                if type(module) is nn.Linear and any(map(str.isdigit, name.split("."))):
                    sizes = module.in_features, module.out_features
                    self.set_submodule(name, _FloatDense(*sizes, module.bias is not None))
        if checkpointing:
            contexts = {"context_fn": lambda: (nullcontext(), in_training(self))}
            self.model.gradient_checkpointing_enable({"use_reentrant": False, **contexts})
        self.shortest_share = SHORTEST_SHARE[config.backend]

    def forward(
        self, ids: Tensor, lengths: Sequence[int], states: Tensor | None, start: int
    ) -> Iterator[Tensor]:
        """A `transformers` model cannot start in the middle, so this always starts from the ids."""
        batches: list[list[Tensor]] = []
        for window in ids.split(list(lengths)):
            if not batches or len(window) < self.shortest_share * len(batches[-1][0]):
                batches.append([])
            batches[-1].append(window)
        device = ids.device.type
        if self.training:
            dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            for dense in self.modules():
                if isinstance(dense, _FloatDense):
                    dense.autocast = dtype
        with torch.autocast(device, enabled=False):
            outputs = [_run(self.model, batch)[start + 1 :] for batch in batches]
        for layer in zip(*outputs, strict=True):
            yield torch.cat(layer)


def _run(model: Any, windows: Sequence[Tensor]) -> list[Tensor]:
    ids = pad_sequence(list(windows), batch_first=True, padding_value=-1)
    real = ids >= 0
    ids = ids.where(real, getattr(model.config, "pad_token_id", None) or 0)
    output = model(ids, attention_mask=real.long(), output_hidden_states=True, return_dict=True)
    return [layer[real] for layer in (*output.hidden_states[:-1], output.last_hidden_state)]
