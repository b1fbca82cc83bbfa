"""The model families of the packed path. Each module here that has a `FAMILY` adds one."""

import json
from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from ...errors import ListenersError
from ..config import EncoderConfig
from .family import Family

FAMILIES: dict[str, Family] = {
    model_type: family
    for module in iter_modules(__path__)
    if (family := getattr(import_module(f"{__name__}.{module.name}"), "FAMILY", None))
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
