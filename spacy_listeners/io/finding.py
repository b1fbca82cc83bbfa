"""Finding the input files below a folder. Each file there is either read or named in a warning."""

import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import ListenersError, ListenersWarning
from .kinds import KINDS, PLAIN_KINDS, InputFile, examine, suffix_of
from .options import DEFAULTS, NoTextError, ReadOptions

Verdict = bool | str
"""`True` for a wanted file. For any other, `False` or the reason."""
NOT_DATA = r"(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG)(\W.*)?|_.*"
"""The names of a data set's README and licence, and of markers such as Spark's `_SUCCESS`."""


def find_sources(
    path: Path, options: ReadOptions = DEFAULTS, labelled: bool = False
) -> list[InputFile]:
    """The file itself, or a folder's files with texts. With `labelled`, plain text is left out."""
    sources: dict[Path, InputFile] = {}

    def judge(file: Path) -> Verdict:
        named = KINDS.get(suffix_of(file))
        if not named or is_jobs_own(file):
            return False
        if named == "lines" and re.fullmatch(NOT_DATA, file.name, re.IGNORECASE):
            return False
        if named != "spacy" and labelled and file.with_suffix(".spacy").is_file():
            return "converted already"
        try:
            sources[file] = examine(file, options)
        except NoTextError as error:
            if suffix_of(file) in (".jsonl", ".ndjson", ".parquet"):
                raise
            return re.sub("^[:,]? ", "", str(error).removeprefix(str(file))).split(". ")[0]
        except ListenersError:
            if suffix_of(file):
                raise
            return False
        # A file without a suffix could be anything, so it is never taken for plain text.
        return sources[file].kind not in PLAIN_KINDS or (not labelled and bool(suffix_of(file)))

    files = find_files(path, judge, "labelled" if labelled else "text")
    return [sources.get(file) or examine(file, options) for file in files]


def find_doc_bins(path: Path) -> list[Path]:
    """The file itself, or a folder's `.spacy` files, plain or gzipped."""
    return find_files(path, lambda file: suffix_of(file) == ".spacy", ".spacy")


def is_jobs_own(file: Path) -> bool:
    """Whether `listeners annotate` wrote the file as its manifest or its list of rejects."""
    if file.name.endswith(".rejects.jsonl"):
        return True
    return file.name in ("job.json", "rejects.jsonl") and file.with_name("job.json").exists()


def find_files(path: Path, judge: Callable[[Path], Verdict], what: str) -> list[Path]:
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
        verdict = _obstacle(each) or judge(each)
        if verdict is True:
            files.append(each)
        else:
            others.append(each.relative_to(path).as_posix() + (f" ({verdict})" if verdict else ""))
    if others:
        warnings.warn(
            f"Only {what} files are read from {path}. Passed over: {', '.join(others)}",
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


def _obstacle(path: Path) -> str | None:
    """Why the path is not read, whatever it holds."""
    if path.name.startswith("."):
        return "hidden"
    if path.is_dir():
        return "a link that overlaps a folder which is read"
    if not path.exists():
        return "a broken link"
    return None if path.is_file() else "a pipe or a device"
