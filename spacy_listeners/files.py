"""Finding a pipeline's folder, and writing a file or a folder whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from .errors import ListenersError

CONFIG = "config.cfg"
PACKAGE_NAME = re.compile(r"[a-z]{2,3}_\w+")
"""A packaged pipeline's name starts with its language."""


def find_pipeline(name: str) -> Path:
    """The folder of a saved or an installed pipeline. An installed package is not imported."""
    if Path(name, CONFIG).is_file():
        return Path(name)
    spec = find_spec(name) if name.isidentifier() else None
    for package in (spec and spec.submodule_search_locations) or [name]:
        found = sorted(config.parent for config in Path(package).glob(f"*/{CONFIG}"))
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
    """Give a free path for a file or a new folder, which is then renamed to `path`.

    If the block fails, `path` stays as it was. Writers don't disturb each other, because each
    works in a hidden folder of its own, made in `scratch` or else beside `path`.
    """
    work = _hidden_folder(scratch or path.parent, path.name)
    new = work / "new"
    try:
        yield new
        _flush(new)
        new.replace(path)
    finally:
        shutil.rmtree(work, ignore_errors=True)


@contextmanager
def updating_pipeline(path: Path) -> Iterator[Path]:
    """Give an empty folder to save a pipeline in. If the block succeeds, its files move to `path`.

    Other files in `path` stay. spaCy reads `config.cfg` before any of our code runs, so moving that
    file decides which pipeline loads: the old one before, and the new one after. If the process is
    killed among the other moves, loading completes them with `finish_moving`.
    """
    is_new = not path.exists()
    path.mkdir(exist_ok=True)
    finish_moving(path)
    work = _hidden_folder(path, "saving")
    written = work.with_suffix(".written")
    try:
        yield work
        _flush(work)
        work.rename(written)
        if (written / CONFIG).exists():
            (written / CONFIG).replace(path / CONFIG)
        is_new = False
    finally:
        if (written / CONFIG).exists():  # Half deleted, this folder could pass for decided.
            written.rename(work)
        finish_moving(path)
        shutil.rmtree(path if is_new else work, ignore_errors=True)


def finish_moving(path: Path) -> bool:
    """Move in the files of a save whose config is in `path` already. Say if there were any."""
    decided = [work for work in path.glob(".saving-*.written") if not (work / CONFIG).exists()]
    for work in decided:
        for folder, _, names in os.walk(work):
            (target := path / Path(folder).relative_to(work)).mkdir(exist_ok=True)
            for name in names:
                with suppress(FileNotFoundError):  # Another process may be moving the files too.
                    Path(folder, name).replace(target / name)
        shutil.rmtree(work, ignore_errors=True)
    return bool(decided)


def _hidden_folder(parent: Path, name: str) -> Path:
    """A new folder. On Windows, `mkdtemp` would make its files readable by their owner only."""
    folder = parent / f".{name}-{secrets.token_hex(4)}.partial"
    folder.mkdir()
    return folder


def _flush(path: Path) -> None:
    """Write files through to the disk, so that a power cut after a rename leaves none empty."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())


def recover(folder: Path) -> None:
    """Delete what killed processes left unfinished below `folder`. None may be writing there."""
    for work in list(folder.rglob(".*.partial")):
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
            path.rmdir()  # This fails if files have appeared there meanwhile, so none is lost.
