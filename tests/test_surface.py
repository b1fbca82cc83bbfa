"""The public surface may grow, but nothing that a release had may change or go.

`python -m tests.test_surface` prints today's. `fixtures/surface.json` has the released one.
"""

import inspect
import json
from importlib.metadata import distribution
from pathlib import Path

import pytest
import spacy
import typer.main

import spacy_listeners
from spacy_listeners.cli import app

RELEASED = Path(__file__).parent / "fixtures/surface.json"


def arguments_of(function):
    return {
        name: {
            "position": None if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else i,
            "default": "required" if each.default is each.empty else repr(each.default),
        }
        for i, (name, each) in enumerate(inspect.signature(function).parameters.items())
    }


def flags_of(command):
    flags = {}
    positional = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        default = "required" if each.required else repr(each.default)
        for flag in each.opts:
            flags[flag] = {
                "position": positional.index(each) if each in positional else None,
                "default": "this Python" if flag == "--python" else default,
            }
    return flags


def surface():
    """Each public name's arguments or flags, with their positions and defaults."""
    found = {}
    for name in spacy_listeners.__all__:
        value = getattr(spacy_listeners, name)
        if isinstance(value, type) and issubclass(value, Exception):
            found[f"python {name}({value.__base__.__name__})"] = {}
        else:
            found[f"python {name}"] = arguments_of(value)
    for entry in distribution("spacy-listeners").entry_points:
        if entry.group != "spacy_cli":
            found[f"{entry.group} {entry.name}"] = arguments_of(entry.load())
        if entry.group == "spacy_factories":
            defaults = spacy.Language.get_factory_meta(entry.name).default_config
            for key, value in defaults.items():
                found[f"{entry.group} {entry.name}"][key]["default"] = json.dumps(value)
    for name, command in typer.main.get_group(app).commands.items():
        found[f"command {name}"] = flags_of(command)
    return found


@pytest.mark.parametrize("name", json.loads(RELEASED.read_text()))
def test_what_was_released_is_unchanged(name):
    released, today = json.loads(RELEASED.read_text())[name], surface()[name]
    assert {key: today.get(key) for key in released} == released
    assert not [key for key in today.keys() - released if today[key]["default"] == "required"]


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
