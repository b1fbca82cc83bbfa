"""What the commands share: options, loading, and how they fail."""

import configparser
import re
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import spacy
import typer
from spacy.language import Language
from wasabi.util import ICONS, color

from ..compat.spacy_cli import parse_config_overrides
from ..errors import ListenersError

OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
"""For commands that take config overrides, such as `--components.transformer.model.window 128`."""

NOT_IMPORTED = (
    "This is for spacy-transformers or spacy-curated-transformers. Convert a pipeline with "
    '`listeners import` first. In a config, write factory = "shared_encoder".'
)

Pipeline = Annotated[str, typer.Argument(help="A saved or installed pipeline")]
Target = Annotated[Path, typer.Argument(help="The folder to write. It must be new or empty")]
Code = Annotated[
    Path | None,
    typer.Option("--code", "-c", help="A Python file with registered functions to import"),
]


def say(kind: Literal["good", "info", "warn", "fail"], text: str) -> None:
    """In spaCy's style, but with no line breaks put into paths."""
    stream = sys.stderr if kind in ("warn", "fail") else sys.stdout
    text = f"{ICONS[kind]} {text}"
    print(color(text, fg=kind) if stream.isatty() else text, file=stream)


def with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    """spaCy and this package report bad input with these types. Any other is a bug."""

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say("warn", str(message))
                command(*args, **kwargs)
        except (ValueError, OSError, ImportError, configparser.Error) as error:
            other_plugin = re.search(r"\[E002\].* '(curated_)?transformer'", str(error))
            say("fail", NOT_IMPORTED if other_plugin else str(error).strip())
            raise SystemExit(1) from error

    return run


def overrides_of(context: typer.Context) -> dict[str, Any]:
    for word in context.args:
        if word.startswith("--") and "." not in word.split("=")[0]:
            raise ListenersError(f"There is no option {word}. See --help.")
    return parse_config_overrides(list(context.args))


def load(pipeline: str, context: typer.Context) -> Language:
    return spacy.load(pipeline, config=overrides_of(context))


def split_names(names: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, names.split(",")))))
