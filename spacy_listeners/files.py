"""Finding a pipeline's folder, and writing a file or a folder whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path

from .errors import ListenersError

PACKAGE_NAME = re.compile(r"[a-z]{2,3}_\w+")
"""A packaged pipeline's name starts with its language."""


def find_pipeline(name: str) -> Path:
    """The folder of a saved or an installed pipeline. An installed package is not imported."""
    if (Path(name) / "config.cfg").is_file():
        return Path(name)
    spec = find_spec(name) if name.isidentifier() else None
    for package in (spec and spec.submodule_search_locations) or [name]:
        found = sorted(config.parent for config in Path(package).glob("*/config.cfg"))
        if found and not (Path(package) / "__init__.py").is_file():
            raise ListenersError(f"{name} holds pipelines. Name one of them, such as {found[0]}.")
        if len(found) == 1:
            return found[0]
    download = f" If it is one of spaCy's, run `python -m spacy download {name} --no-deps`."
    raise ListenersError(
        f"{name!r} is neither a folder with a config.cfg nor an installed pipeline. Check the path."
        + download * bool(PACKAGE_NAME.fullmatch(name))
    )


def megabytes(folder: Path) -> float:
    """The size of all files below a folder."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def carry_licences(sources: Sequence[Path], target: Path) -> None:
    """Give a pipeline the licence files of those that it was made from, for `spacy package`."""
    for name in ("LICENSE", "LICENSES_SOURCES"):
        files = filter(Path.is_file, (folder / name for folder in sources))
        if texts := dict.fromkeys(file.read_bytes() for file in files):
            (target / name).write_bytes(b"\n\n".join(texts))


def check_format(version: int, known: int, what: str) -> None:
    """Refuse a file whose format `version` is newer than the `known` one. `what` names it."""
    if version > known:
        raise ListenersError(
            f"{what} has format version {version}, and this spacy-listeners reads up to version "
            f"{known}. Upgrade spacy-listeners."
        )


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Give a free path at which to write a file or a folder, which then takes the place of `path`.

    If the block fails, `path` stays as it was. Writers don't disturb each other, because each
    works in a hidden folder of its own, made in `scratch` or else beside `path`.

    A folder takes two renames to replace. A process that is killed between them leaves both
    versions whole in the hidden folder, and `recover` puts the old one back.
    """
    work = _hidden_folder(scratch or path.parent, path.name)
    new = work / "new"
    try:
        yield new
        _flush(new)
        if new.is_dir() and path.is_dir():
            (work / "old").mkdir()
            path.rename(work / "old" / path.name)
        new.replace(path)
    finally:
        _clear(work, path.parent)


@contextmanager
def updating_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder to fill. Only if the block succeeds do its files move into `path`.

    Other files in `path` stay. Moving needs no room, so a full disk leaves `path` as it was.
    """
    is_new = not path.exists()
    path.mkdir(exist_ok=True)
    work = _hidden_folder(path, "saving")
    try:
        yield work
        _flush(work)
        entries = {each: path / each.relative_to(work) for each in sorted(work.rglob("*"))}
        for each in filter(Path.is_dir, entries):
            entries[each].mkdir(exist_ok=True)
        for each in filterfalse(Path.is_dir, entries):
            each.replace(entries[each])
        is_new = False
    finally:
        shutil.rmtree(path if is_new else work, ignore_errors=True)


def _hidden_folder(parent: Path, name: str) -> Path:
    """Unlike one from `mkdtemp`, it passes ordinary permissions on to its files on Windows."""
    folder = parent / f".{name}-{secrets.token_hex(4)}.partial"
    folder.mkdir()
    return folder


def _flush(path: Path) -> None:
    """Or a power cut could leave an empty file in the place of a good one."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())


def recover(folder: Path) -> None:
    """Clear up after writers in `folder` that were killed. Call it only while none is at work."""
    for work in folder.glob(".*.partial"):
        _clear(work, folder)


def _clear(work: Path, folder: Path) -> None:
    """Delete a writer's hidden folder, but first put back an old version that has no successor."""
    if (work / "new").exists():
        for old in work.glob("old/*"):
            if not (folder / old.name).exists():
                old.rename(folder / old.name)
    shutil.rmtree(work, ignore_errors=True)


def write_file(
    path: Path, chunks: Iterable[bytes | memoryview], scratch: Path | None = None
) -> None:
    """Write the chunks as one file, whole or not at all. `scratch` is as for `replacing`."""
    with replacing(path, scratch) as new, new.open("wb") as file:
        file.writelines(chunks)


def check_new_folder(path: Path, outside: Path | None = None) -> None:
    """Refuse a `path` that is neither new nor empty, or that lies within the folder `outside`."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ListenersError(f"{path} exists already. Remove it, or name another folder.")
    if outside and path.resolve().is_relative_to(outside.resolve()):
        raise ListenersError(f"{path} lies within {outside}. Name a folder outside it.")
    if file := next(filter(Path.is_file, path.resolve().parents), None):
        raise ListenersError(f"{file} is a file, so {path} cannot be made. Name another folder.")


@contextmanager
def new_folder(path: Path, outside: Path | None = None) -> Iterator[Path]:
    """Give an empty folder to fill, which becomes `path` only if the block succeeds.

    The arguments are as for `check_new_folder`.
    """
    check_new_folder(path, outside)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as folder:
        folder.mkdir()
        yield folder
        if path.exists():
            path.rmdir()  # This fails, and so spares them, if files have appeared there meanwhile.
