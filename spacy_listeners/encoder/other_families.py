"""Reading a checkpoint of a family that is not in `families.py`, through `transformers`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from ..errors import ListenersError
from .config import EncoderConfig
from .hub import CheckpointFiles
from .runtimes.networks import PaddedNetwork, _run, import_transformers

OVERRIDES = {"big_bird": {"attention_type": "original_full"}}
"""Changes to a family's config. BigBird would switch to full attention at its first short text."""


class _Unfit(Exception):
    """A reason, in the user's terms, why a model cannot serve."""


def check_family(hf: Mapping[str, Any], name: str) -> None:
    """Refuse a family that `transformers` doesn't know, or that is no plain encoder."""
    family = hf.get("model_type")
    usual = import_transformers(family).CONFIG_MAPPING[family]
    if hf.get("is_encoder_decoder", getattr(usual, "is_encoder_decoder", False)):
        raise _refusal(name, family, "it has a decoder, for writing text")
    if family == "xlnet":
        raise _refusal(name, family, "it reads a text in segments, with a memory between them")


def _refusal(name: str, family: object, reason: str) -> ListenersError:
    return ListenersError(
        f"The checkpoint {name!r}, of the family {family!r}, cannot serve as an encoder: "
        f"{reason}. A model can serve if it reads a whole text between two markers, and gives "
        "one vector for each piece, as BERT, RoBERTa, DeBERTa and ModernBERT do. Choose such a "
        "model, or if this is one, mend its files."
    )


def read_model(family: object, files: CheckpointFiles) -> tuple[EncoderConfig, dict[str, NDArray]]:
    """Load a checkpoint, and try on a few pieces that it does what a listener needs.

    Returns its config, and its weights in fp32 by the names that `PaddedNetwork` gives them.
    """
    transformers = import_transformers(family)
    failure = "transformers cannot load its weights"
    try:
        model, report = transformers.AutoModel.from_pretrained(
            files.location,
            dtype=torch.float32,
            output_loading_info=True,
            **files.loading_options(),
            **OVERRIDES.get(str(family), {}),
        )
        failure = "it does not turn a text's pieces alone into one vector for each"
        if getattr(model.config, "default_language", "") is None:
            raise _Unfit(
                "it has adapters for several languages, and its config.json must name one as "
                '`default_language`, such as "en_XX"'
            )
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise _Unfit(f"its weights lack {min(missing)}")
        if model.config.is_encoder_decoder:
            raise _Unfit("it has a decoder, for writing text")
        config = _describe(model)
        # A clone, so that nothing stays mapped to a file that may change.
        tensors = {f"model.{key}": value.data.clone() for key, value in model.named_parameters()}
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise _Unfit("its weights hold NaN or infinite values")
        rebuilt = PaddedNetwork(config, False, None).eval()
        rebuilt.load_state_dict(tensors, strict=False, assign=True)
        for layer in rebuilt.dense_layers().values():
            layer.train()  # In training mode, a layer needs no prepared kernel.
        ids = torch.arange(5, 17)
        with torch.no_grad():
            alone = torch.stack(_run(model, [ids[:9]]))
            again = torch.stack(_run(rebuilt.model, [ids[:9]]))
            padded = torch.stack(_run(model, [ids, ids[:9]]))[:, 12:]
        if alone.shape != (config.n_layers + 1, 9, config.width):
            raise _Unfit("its layers don't each give one vector for each piece")
        if not torch.allclose(alone, again, atol=1e-3):
            raise _Unfit("its output depends on more than its parameters")
    except _Unfit as error:
        raise _refusal(files.name, family, str(error)) from None
    except Exception as error:  # A model's code may raise anything.
        raise _refusal(files.name, family, f"{failure} ({error})") from error
    if not torch.allclose(alone, padded, atol=1e-4):  # Convolutions let padding change the output.
        config = replace(config, backend="unpadded")
    return config, {key: tensor.numpy() for key, tensor in tensors.items()}


def _describe(model: Any) -> EncoderConfig:
    """The sizes of a loaded `transformers` model."""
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
