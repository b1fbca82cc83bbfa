"""What the commands share: options, loading, and how they fail or stop."""

import configparser
import io
import json
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
Force = Annotated[bool, typer.Option("--force", "-F", help="Overwrite the file")]

InputFormat = Annotated[
    str | None, typer.Option(help="The format of the input files, if it is not recognised")
]
Encoding = Annotated[
    str | None, typer.Option(help="The encoding of the input files, such as cp1252")
]
TextColumn = Annotated[str | None, typer.Option(help="The column or key that holds the text")]
LabelColumn = Annotated[
    str | None,
    typer.Option(help="The column with the labels, or several columns of 0 and 1, with commas"),
]
LabelSeparator = Annotated[
    str | None, typer.Option(help="What stands between the labels in a cell, or '' for nothing")
]
Repair = Annotated[
    bool,
    typer.Option("--repair", help="Widen spans to whole tokens, and let an I- tag begin an entity"),
]

GpuId = Annotated[
    int, typer.Option("--gpu-id", "-g", help="The GPU of each node's first rank, or -1 for CPUs")
]
Timeout = Annotated[int, typer.Option(help="Minutes that a rank waits for the others")]


def say(kind: Literal["good", "info", "warn", "fail"], text: str) -> None:
    """Print a message in spaCy's style, but unwrapped, so that a path in it can be copied."""
    stream = sys.stderr if kind in ("warn", "fail") else sys.stdout
    text = f"{ICONS[kind]} {text}"
    print(color(text, fg=kind) if stream.isatty() else text, file=stream)


def inform(text: str) -> None:
    """Print how a file was read, to stderr, since stdout may hold a command's result."""
    print(f"{ICONS['info']} {text}", file=sys.stderr)


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised like Ctrl-C so that a command ends its workers and clears up."""


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Within the block, SIGTERM raises `Terminated`. Only the main thread can take signals."""

    def stop(*_: Any) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def with_plain_errors(
    command: Callable[..., None], go_on: str = "Run the command again to start over."
) -> Callable[..., None]:
    """Wrap a command so that bad input, a warning or a signal gives a message and no traceback.

    spaCy and this package report bad input with the error types that are caught here. Any other
    type is a bug, and keeps its traceback. `go_on` is the advice after Ctrl-C or SIGTERM.
    """

    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # A console's code page may lack a character.
                stream.reconfigure(errors="backslashreplace")
        try:
            with raising_on_sigterm(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say("warn", str(message))
                command(*args, **kwargs)
        except KeyboardInterrupt as stop:
            say("fail", f"Stopped. {go_on}")
            number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
            raise SystemExit(128 + number) from None
        except (ValueError, OSError, ImportError, configparser.Error) as error:
            other_plugin = re.search(r"\[E002\].* '(curated_)?transformer'", str(error))
            say("fail", NOT_IMPORTED if other_plugin else str(error).strip())
            raise SystemExit(1) from error

    return run


def overrides_of(context: typer.Context) -> dict[str, Any]:
    """The config overrides among a command's arguments, by their dotted names."""
    for word in context.args:
        if word.startswith("--") and "." not in word.split("=")[0]:
            raise ListenersError(f"There is no option {word}. See --help.")
    return parse_config_overrides(list(context.args))


def load(pipeline: str, context: typer.Context) -> Language:
    """Load a pipeline with the command's config overrides."""
    return spacy.load(pipeline, config=overrides_of(context))


def check_new_file(path: Path, force: bool, *inputs: Path | str | None) -> None:
    """Refuse to overwrite a file without `--force`, and make its folder.

    Even `--force` doesn't overwrite one of the command's `inputs`, or a file in such a folder.
    """
    if path.is_dir():
        raise ListenersError(f"{path} is a folder. Name a file.")
    for given in (Path(each) for each in inputs if each and path.exists()):
        if given.exists() and any(map(given.samefile, [path, *path.resolve().parents])):
            raise ListenersError(f"{path} would overwrite the input {given}. Name another file.")
    if path.exists() and not force:
        raise ListenersError(f"{path} exists already. Name another file, or add --force.")
    path.parent.mkdir(parents=True, exist_ok=True)


def parse_settings(text: str | None) -> dict:
    """Parse the JSON object that --tokenizer-settings was given."""
    try:
        return {**json.loads(text or "{}")}
    except (ValueError, TypeError) as error:
        raise ListenersError(
            f"--tokenizer-settings is not a JSON object ({error}). Write it as in "
            """'{"do_lower_case": false}'."""
        ) from error


def split_names(names: str) -> list[str]:
    """The distinct names in a list with commas, in order."""
    return list(dict.fromkeys(filter(None, map(str.strip, names.split(",")))))
