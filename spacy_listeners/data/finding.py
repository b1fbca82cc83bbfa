"""Finding the input files below a folder. Each file there is either read or named in a warning."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import ListenersError, ListenersWarning
from .kinds import KINDS, Kind, suffix_of, wrong_kind


def find_inputs(path: Path, kinds: tuple[Kind, ...]) -> list[Path]:
    """The file itself, or a folder's files of these kinds, plain or gzipped."""

    def is_wanted(file: Path) -> bool:
        if KINDS.get(suffix_of(file)) not in kinds:
            return False
        if file.name == "rejects.jsonl" and file.with_name("job.json").exists():
            return False  # The output of `listeners annotate` serves as input by its shards.
        # Data sets keep their metadata in .json files, so only those with JSON lines count.
        return suffix_of(file) != ".json" or not wrong_kind(file)

    return find_files(path, is_wanted, " or ".join(f".{kind}" for kind in kinds))


def find_files(path: Path, is_wanted: Callable[[Path], bool], what: str) -> list[Path]:
    """The file itself, or the wanted files below a folder in the order of their paths.

    Links are followed. One warning names all that is passed over: unwanted files, hidden files
    and folders, and links to a folder that is read anyway. `what` names the wanted files.
    """
    if not path.exists():
        raise ListenersError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files, others = [], []
    for each in _walk(path, [path.resolve()]):
        if not each.name.startswith(".") and each.is_file() and is_wanted(each):
            files.append(each)
        else:
            others.append(_describe(each, path))
    if others:
        warnings.warn(
            f"Only {what} files, plain or gzipped, are read from {path}. "
            f"Passed over: {', '.join(others)}",
            ListenersWarning,
            stacklevel=1,
        )
    if not files:
        raise ListenersError(f"{path} holds no {what} file. Check the path.")
    return files


def is_linked(file: Path, root: Path) -> bool:
    """Whether the way from `root` to `file` leads through a linked folder."""
    return any((root / folder).is_symlink() for folder in file.relative_to(root).parents[:-1])


def _walk(folder: Path, roots: list[Path]) -> Iterator[Path]:
    """The files below `folder`, and the folders that are not entered.

    A link that points into or above one of the `roots` would read files twice, or for ever.
    """
    for each in sorted(folder.iterdir()):
        if each.name.startswith(".") or not each.is_dir():
            yield each
        elif not each.is_symlink():
            yield from _walk(each, roots)
        elif any(_overlap(each.resolve(), root) for root in roots):
            yield each
        else:
            roots.append(each.resolve())
            yield from _walk(each, roots)


def _overlap(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)


def _describe(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    if path.name.startswith("."):
        return f"{name} (hidden)"
    if path.is_dir():
        return f"{name} (a link that overlaps a folder which is read)"
    if not path.exists():
        return f"{name} (a broken link)"
    if suffix_of(path) == ".json" and (truth := wrong_kind(path)):
        return f"{name} ({truth.split('. ')[0]})"
    return name
