"""The built-in model families: how each one's `config.json` and tensors map onto our network."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ListenersError, check_number
from .config import EncoderConfig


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
    """Keys of `config.json` with their only supported value. Any other would give wrong output."""
    prefix: str
    """What the names of the encoder's tensors start with when there is a task head."""
    names: Mapping[str, tuple[str, ...]]
    """Each of our modules, with the checkpoint's modules that stack to it. `{}` is a layer."""

    def hf_names(self, name: str) -> list[str]:
        """The names of the checkpoint's tensors that are stacked to make our weight `name`."""
        *path, kind = name.split(".")
        numbers = [part for part in path if part.isdigit()]
        module = ".".join("{}" if part.isdigit() else part for part in path)
        return [f"{theirs.format(*numbers)}.{kind}" for theirs in self.names[module]]


SIZES = {
    "width": "hidden_size",
    "intermediate_width": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_pieces": "vocab_size",
    "n_positions": "max_position_embeddings",
}
EMBEDDINGS = {
    "embeddings.piece_embeddings": ("embeddings.word_embeddings",),
    "embeddings.type_embeddings": ("embeddings.token_type_embeddings",),
    "embeddings.position_embeddings": ("embeddings.position_embeddings",),
    "embeddings.embed_output_layer_norm": ("embeddings.LayerNorm",),
}
BERT_LAYER = "encoder.layer.{}"

# BERT, which most other families here are variations of.
BERT = Family(
    model_types=("bert",),
    keys={
        **SIZES,
        "n_types": "type_vocab_size",
        "activation": "hidden_act",
        "layer_norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    defaults={
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
    },
    required={"position_embedding_type": "absolute", "is_decoder": False},
    prefix="bert.",
    names={
        **EMBEDDINGS,
        "layers.{}.mha.input": tuple(
            f"{BERT_LAYER}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{BERT_LAYER}.attention.output.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{BERT_LAYER}.attention.output.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{BERT_LAYER}.intermediate.dense",),
        "layers.{}.ffn.output": (f"{BERT_LAYER}.output.dense",),
        "layers.{}.ffn_residual_layer_norm": (f"{BERT_LAYER}.output.LayerNorm",),
    },
)


# RoBERTa, XLM-RoBERTa and CamemBERT: BERT, with positions that start after the padding id.
ROBERTA = replace(
    BERT,
    model_types=("roberta", "xlm-roberta", "camembert"),
    derive=lambda hf: {"first_position": hf.get("pad_token_id", 1) + 1},
    prefix="roberta.",
)


# ELECTRA: BERT, with embeddings that may be narrower than the layers.
ELECTRA = replace(
    BERT,
    model_types=("electra",),
    keys={**BERT.keys, "embedding_width": "embedding_size"},
    defaults={**BERT.defaults, "embedding_size": 128},
    prefix="electra.",
    names={**BERT.names, "embeddings.projection": ("embeddings_project",)},
)


ALBERT_LAYER = "encoder.albert_layer_groups.{}.albert_layers.0"

# ALBERT: BERT, with narrow embeddings and layers that share their weights.
ALBERT = Family(
    model_types=("albert",),
    keys={**BERT.keys, "embedding_width": "embedding_size", "n_groups": "num_hidden_groups"},
    defaults={
        **BERT.defaults,
        "embedding_size": 128,
        "num_hidden_groups": 1,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    required={**BERT.required, "inner_group_num": 1},
    prefix="albert.",
    names={
        **EMBEDDINGS,
        "embeddings.projection": ("encoder.embedding_hidden_mapping_in",),
        "layers.{}.mha.input": tuple(
            f"{ALBERT_LAYER}.attention.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.mha.output": (f"{ALBERT_LAYER}.attention.dense",),
        "layers.{}.attn_residual_layer_norm": (f"{ALBERT_LAYER}.attention.LayerNorm",),
        "layers.{}.ffn.intermediate": (f"{ALBERT_LAYER}.ffn",),
        "layers.{}.ffn.output": (f"{ALBERT_LAYER}.ffn_output",),
        "layers.{}.ffn_residual_layer_norm": (f"{ALBERT_LAYER}.full_layer_layer_norm",),
    },
)


DISTILBERT_LAYER = "transformer.layer.{}"

# DistilBERT: BERT under other names, without type embeddings.
DISTILBERT = Family(
    model_types=("distilbert",),
    keys={
        "width": "dim",
        "intermediate_width": "hidden_dim",
        "n_layers": "n_layers",
        "n_heads": "n_heads",
        "n_pieces": "vocab_size",
        "n_positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 512,
        "activation": "gelu",
        "dropout": 0.1,
        "attention_dropout": 0.1,
    },
    prefix="distilbert.",
    names={
        **EMBEDDINGS,
        "layers.{}.mha.input": tuple(f"{DISTILBERT_LAYER}.attention.{part}_lin" for part in "qkv"),
        "layers.{}.mha.output": (f"{DISTILBERT_LAYER}.attention.out_lin",),
        "layers.{}.attn_residual_layer_norm": (f"{DISTILBERT_LAYER}.sa_layer_norm",),
        "layers.{}.ffn.intermediate": (f"{DISTILBERT_LAYER}.ffn.lin1",),
        "layers.{}.ffn.output": (f"{DISTILBERT_LAYER}.ffn.lin2",),
        "layers.{}.ffn_residual_layer_norm": (f"{DISTILBERT_LAYER}.output_layer_norm",),
    },
)


# MPNet: RoBERTa without type embeddings, and with one learned attention bias for all layers.
MPNET = Family(
    model_types=("mpnet",),
    keys={name: key for name, key in BERT.keys.items() if name != "n_types"},
    defaults=BERT.defaults,
    derive=lambda hf: {"first_position": 2},
    required={"relative_attention_num_buckets": 32},
    prefix="mpnet.",
    names={
        **BERT.names,
        "embeddings.attention_bias": ("encoder.relative_attention_bias",),
        "layers.{}.mha.input": tuple(f"{BERT_LAYER}.attention.attn.{part}" for part in "qkv"),
        "layers.{}.mha.output": (f"{BERT_LAYER}.attention.attn.o",),
        "layers.{}.attn_residual_layer_norm": (f"{BERT_LAYER}.attention.LayerNorm",),
    },
)


def _complete_modernbert(hf: Mapping[str, Any]) -> dict[str, Any]:
    """State both rotary bases in `rope_parameters`, as `transformers` does since version 5.

    Before that, they had keys of their own, and a null local base stood for the global one.
    """
    check_number("embedding_dropout", hf["embedding_dropout"], 0, 1)
    full = hf.get("global_rope_theta", 16e4)
    bases = {"full_attention": full, "sliding_attention": hf.get("local_rope_theta", 1e4) or full}
    stated = hf.get("rope_parameters") or {}
    ropes = {
        kind: {"rope_type": "default", "rope_theta": base, **(stated.get(kind) or {})}
        for kind, base in bases.items()
    }
    for rope in ropes.values():
        check_number("rope_theta", rope["rope_theta"], 1, 1e15)
    return {"rope_parameters": ropes}


# ModernBERT: norms before each block, rotary positions, gates, and mostly local attention.
MODERNBERT = Family(
    model_types=("modernbert",),
    keys={
        **SIZES,
        "activation": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        "norm_bias": False,
        "embedding_dropout": 0.0,
        "mlp_dropout": 0.0,
        "attention_dropout": 0.0,
        "local_attention": 128,
        "pad_token_id": None,
    },
    required={"attention_bias": False, "mlp_bias": False, "rope_scaling": None, "is_causal": False},
    complete=_complete_modernbert,
    prefix="model.",
    names={
        "embeddings.piece_embeddings": ("embeddings.tok_embeddings",),
        "embeddings.embed_output_layer_norm": ("embeddings.norm",),
        "layers.{}.attn_input_layer_norm": ("layers.{}.attn_norm",),
        "layers.{}.mha.input": ("layers.{}.attn.Wqkv",),
        "layers.{}.mha.output": ("layers.{}.attn.Wo",),
        "layers.{}.ffn_input_layer_norm": ("layers.{}.mlp_norm",),
        "layers.{}.ffn.intermediate": ("layers.{}.mlp.Wi",),
        "layers.{}.ffn.output": ("layers.{}.mlp.Wo",),
        "layers.{}.ffn_residual_layer_norm": ("final_norm",),
    },
)


FAMILIES = {
    model_type: family
    for family in (ALBERT, BERT, DISTILBERT, ELECTRA, MODERNBERT, MPNET, ROBERTA)
    for model_type in family.model_types
}


def get_family(name: object) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ListenersError(
            f"The model family {name!r} is not supported. Use one of: {', '.join(FAMILIES)}."
        )
    return FAMILIES[name]


def parse_config(hf: Mapping[str, Any]) -> EncoderConfig:
    """Describe an encoder, given the contents of its `config.json`."""
    family = get_family(hf.get("model_type"))
    hf = {**family.defaults, **hf}
    hf |= family.complete(hf)
    for key, value in family.required.items():
        if hf.get(key, value) != value:
            raise ListenersError(
                f"The checkpoint has {key} = {hf[key]!r}, and only {value!r} is supported. "
                "Choose another checkpoint."
            )
    values = {name: hf[key] for name, key in family.keys.items()} | family.derive(hf)
    usual = {"embedding_width": values["width"], "n_groups": values["n_layers"]}
    return EncoderConfig(family=hf["model_type"], hf_json=json.dumps(hf), **usual | values)


def make_config(family: str, **values: Any) -> EncoderConfig:
    """Describe an encoder, given some fields of `EncoderConfig`. The family supplies the rest."""
    keys = get_family(family).keys
    config = parse_config(
        {"model_type": family} | {keys[n]: values[n] for n in keys if n in values}
    )
    for name, value in values.items():
        if getattr(config, name) != value:
            raise ListenersError(
                f"`{name}` is {value!r}, and in the family {family!r} it can only be "
                f"{getattr(config, name)!r}. Leave it out."
            )
    return config
