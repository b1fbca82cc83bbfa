"""Comparing a filled config with one that an earlier release filled, which knew fewer settings."""

import inspect
import json
from typing import Any

import spacy
from spacy.language import DEFAULT_CONFIG, Language

Block = dict[str, Any]


def without_new_defaults(
    block: Block, saved: Block, nlp: Language, defaults: Block = DEFAULT_CONFIG
) -> Block:
    """A copy of `nlp`'s config without keys that `saved` lacks and that have their defaults.

    Both are as JSON gives them. `defaults` are those that the enclosing block gives this one.
    """
    defaults = _defaults_of(block, nlp, defaults)
    kept = {}
    for key, value in block.items():
        if isinstance(value, dict) and isinstance(saved.get(key), dict):
            inner = defaults.get(key)
            value = without_new_defaults(
                value, saved[key], nlp, inner if isinstance(inner, dict) else {}
            )
        is_default = key in defaults and value == json.loads(json.dumps(defaults[key], default=str))
        if key in saved or not is_default:
            kept[key] = value
    return kept


def _defaults_of(block: Block, nlp: Language, inherited: Block) -> Block:
    """What spaCy would fill a block with: its function's own defaults, and then the config's."""
    if isinstance(name := block.get("factory"), str) and name in nlp.factories:
        function = nlp.factories[name]
        inherited = nlp.get_factory_meta(name).default_config or {}
    elif registry := next((key for key in block if key.startswith("@")), None):
        function = spacy.registry.get(registry[1:], block[registry])
        if inherited.get(registry) != block[registry]:
            inherited = {}
    else:
        return inherited
    arguments = inspect.signature(function).parameters.values()
    own = {each.name: each.default for each in arguments if each.default is not each.empty}
    return own | dict(inherited)
