"""The backend for all other families: a `transformers` model, on windows of similar length."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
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
            "spacy-listeners with its `transformers` extra, as in `pip install '.[transformers]'`."
        ) from error
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        raise ListenersError(
            f"The model family {family!r} is not known to transformers {transformers.__version__}, "
            "and a checkpoint's own code is never run. Check `model_type` in its config.json, or "
            "upgrade transformers."
        )
    return transformers


class _FloatDense(Dense):
    """A model's own code expects a linear layer to keep the number format."""

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return y if self.training else y.float()


class PaddedNetwork(Network):
    def __init__(self, config: EncoderConfig, checkpointing: bool, dropout: float | None) -> None:
        super().__init__()
        transformers = import_transformers(config.family)
        hf = dict(config.hf)
        if dropout is not None:
            hf |= {key: dropout for key in hf if "dropout" in key and type(hf[key]) is float}
        hf_config = transformers.CONFIG_MAPPING[config.family].from_dict(hf)
        # Not on the meta device, which would lose its buffers. Untouched memory costs nothing.
        with SkipInit():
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

    def forward(self, ids: Tensor, lengths: Sequence[int]) -> Iterator[Tensor]:
        batches: list[list[Tensor]] = []
        for window in ids.split(list(lengths)):
            if not batches or len(window) < self.shortest_share * len(batches[-1][0]):
                batches.append([])
            batches[-1].append(window)
        for layer in zip(*(_run(self.model, batch) for batch in batches), strict=True):
            yield torch.cat(layer)


def _run(model: Any, windows: Sequence[Tensor]) -> list[Tensor]:
    ids = pad_sequence(list(windows), batch_first=True, padding_value=-1)
    real = ids >= 0
    ids = ids.where(real, getattr(model.config, "pad_token_id", None) or 0)
    output = model(ids, attention_mask=real.long(), output_hidden_states=True, return_dict=True)
    return [layer[real] for layer in (*output.hidden_states[:-1], output.last_hidden_state)]


def read_model(
    family: object, name: str, revision: str | None
) -> tuple[EncoderConfig, dict[str, Tensor]]:
    """Load a checkpoint, and try on a few pieces that it does what a listener needs."""
    transformers = import_transformers(family)
    try:
        model, report = transformers.AutoModel.from_pretrained(
            name,
            revision=revision,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise ValueError(f"its weights lack {min(missing)}")
        if model.config.is_encoder_decoder:
            raise ValueError("it has a decoder")
        config = _describe(model)
        # A clone, so that nothing stays mapped to a file that may change.
        tensors = {f"model.{key}": value.data.clone() for key, value in model.named_parameters()}
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("its weights hold NaN or infinite values")
        rebuilt = PaddedNetwork(config, False, None).eval()
        rebuilt.load_state_dict(tensors, strict=False, assign=True)
        for layer in rebuilt.dense_layers().values():
            layer.train()  # So that it needs no prepared kernel.
        ids = torch.arange(5, 17)
        with torch.no_grad():
            alone = torch.stack(_run(model, [ids[:9]]))
            again = torch.stack(_run(rebuilt.model, [ids[:9]]))
            padded = torch.stack(_run(model, [ids, ids[:9]]))[:, 12:]
        if alone.shape != (config.n_layers + 1, 9, config.width):
            raise ValueError("its layers don't each give one vector for each piece")
        if not torch.allclose(alone, again, atol=1e-3):
            raise ValueError("its output depends on more than its parameters")
    except Exception as error:  # A model's code may raise anything.
        raise ListenersError(
            f"The checkpoint {name!r}, of the family {family!r}, cannot serve as an encoder: "
            f"{error}. Mend its files, or choose another."
        ) from error
    if not torch.allclose(alone, padded, atol=1e-4):  # Convolutions can see the padding.
        config = replace(config, backend="unpadded")
    return config, tensors


def _describe(model: Any) -> EncoderConfig:
    hf = model.config
    positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)
    return EncoderConfig(
        family=hf.model_type,
        backend="padded",
        hf_json=json.dumps({**json.loads(hf.to_json_string(use_diff=False)), "_name_or_path": ""}),
        width=hf.hidden_size,
        embedding_width=model.get_input_embeddings().weight.shape[1],
        intermediate_width=getattr(hf, "intermediate_size", hf.hidden_size),
        n_layers=hf.num_hidden_layers,
        n_groups=hf.num_hidden_layers,
        n_heads=hf.num_attention_heads,
        n_pieces=len(model.get_input_embeddings().weight),
        n_positions=getattr(hf, "max_position_embeddings", 512),
        first_position=0 if padding is None else padding + 1,
    )


def convert_tokenizer(family: object, name: str, revision: str | None) -> str:
    """For a checkpoint without a `tokenizer.json`."""
    auto = import_transformers(family).AutoTokenizer
    try:
        tokenizer = auto.from_pretrained(name, revision=revision, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no vocabulary")
        return tokenizer.backend_tokenizer.to_str()
    except Exception as error:
        raise ListenersError(
            f"The tokenizer of {name!r} cannot be read ({error}). Add a tokenizer.json."
        ) from error
