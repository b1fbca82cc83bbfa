"""Reading a checkpoint of a family that has no module in `families/`, through `transformers`."""

import json
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import ListenersError
from .config import EncoderConfig
from .runtimes.padded import PaddedNetwork, _run, import_transformers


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
