"""The list of checksums in a saved pipeline: see docs/formats.md.

The list covers the files of components with a model. It leaves out the files that people edit, such
as the config and a ruler's patterns, and encoders' files, which have checksums of their own.
"""

import hashlib
import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import srsly

from ..errors import ListenersError
from ..files import check_format

FORMAT = 1
FILENAME = "checksums.json"

Checksums = dict[str, dict[str, str]]
"""SHA-256 digests by component, and by the path of a file in that component's folder."""


def write(folder: Path, names: Iterable[str], kept: Checksums) -> None:
    """List the files of these saved components, beside the entries that are `kept`."""
    found = {
        name: {
            file.relative_to(folder / name).as_posix(): _of_file(file)
            for file in sorted((folder / name).rglob("*"))
            if file.is_file() and file.suffix != ".safetensors"
        }
        for name in names
    }
    srsly.write_json(folder / FILENAME, {"format": FORMAT, "components": kept | found})


def read(folder: Path) -> Checksums:
    """The checksums of a saved pipeline. Early releases saved none."""
    path = folder / FILENAME
    return _parse(path.read_bytes(), str(path)) if path.exists() else {}


def check(folder: Path, names: Collection[str]) -> None:
    for name, files in read(folder).items():
        for file, checksum in files.items() if name in names else ():
            path = folder / name / file
            if not path.is_file() or _of_file(path) != checksum:
                raise ListenersError(
                    f"The component {name!r} cannot be loaded: {path} is missing or has changed "
                    "since the pipeline was saved. Restore it from a good copy. If you changed it "
                    f"on purpose, delete {folder / FILENAME}."
                )


def add_to_bytes(data: bytes, names: Iterable[str]) -> bytes:
    """The result of `nlp.to_bytes`, with one more entry for the list."""
    parts = srsly.msgpack_loads(data)
    found = {name: {"": hashlib.sha256(parts[name]).hexdigest()} for name in names}
    listed = json.dumps({"format": FORMAT, "components": found})
    return srsly.msgpack_dumps(parts | {FILENAME: listed}) if found else data


def check_parts(parts: dict[str, Any], names: Collection[str]) -> None:
    """Check the components in `parts`, which is the unpacked result of `add_to_bytes`."""
    listed = _parse(parts[FILENAME], "The list of checksums") if FILENAME in parts else {}
    for name in listed.keys() & names:
        if hashlib.sha256(parts.get(name, b"")).hexdigest() != listed[name].get(""):
            raise ListenersError(
                f"The saved bytes of {name!r} are damaged. Restore them from a good copy."
            )


def _parse(text: bytes | str, what: str) -> Checksums:
    try:
        listed = json.loads(text)
        version, components = listed["format"], listed["components"]
    except (ValueError, KeyError) as error:
        raise ListenersError(f"{what} is damaged. Restore it from a good copy.") from error
    check_format(version, FORMAT, what)
    return components


def _of_file(path: Path) -> str:
    data = path.read_bytes()
    # `cfg` is JSON, whose line ends Git may convert on the way to or from Windows.
    return hashlib.sha256(data.replace(b"\r\n", b"\n") if path.name == "cfg" else data).hexdigest()
