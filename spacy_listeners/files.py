"""Finding a pipeline's folder, and writing a folder whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from .errors import ListenersError


def find_pipeline(name: str) -> Path:
    """A saved pipeline, or the data of an installed one, which is not imported."""
    if (Path(name) / "config.cfg").is_file():
        return Path(name)
    spec = find_spec(name) if name.isidentifier() else None
    for package in (spec and spec.submodule_search_locations) or [name]:
        found = sorted(config.parent for config in Path(package).glob("*/config.cfg"))
        if found and not (Path(package) / "__init__.py").is_file():
            raise ListenersError(f"{name} holds pipelines. Name one of them, such as {found[0]}.")
        if len(found) == 1:
            return found[0]
    raise ListenersError(
        f"{name!r} is neither a folder with a config.cfg nor an installed pipeline. Check the path."
    )


@contextmanager
def new_folder(path: Path, outside: Path | None = None) -> Iterator[Path]:
    """Gives a folder to fill, which takes its place at `path` only if nothing fails."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ListenersError(f"{path} exists already. Remove it, or name another folder.")
    if outside and path.resolve().is_relative_to(outside.resolve()):
        raise ListenersError(f"{path} lies within {outside}. Name a folder outside it.")
    path = path.resolve()
    if file := next(filter(Path.is_file, path.parents), None):
        raise ListenersError(f"{file} is a file, so {path} cannot be made. Name another folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        folder = Path(scratch) / "new"
        folder.mkdir()
        yield folder
        if path.exists():
            path.rmdir()
        folder.rename(path)
