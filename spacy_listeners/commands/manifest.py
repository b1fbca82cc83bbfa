"""What a long job was started with, so that it never resumes with anything else."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ListenersError
from ..files import check_format, write_file

MANIFEST = "job.json"
SCRATCH = ".work"


@dataclass(frozen=True)
class Manifest:
    """The file `job.json` in a job's `folder`.

    format: Today's format version for this kind of job.
    differences: The keys of a job's identity, each with what an error calls a change of it.
    """

    folder: Path
    format: int
    differences: Mapping[str, str]

    def version(self) -> int:
        """The format version of the job that was started here, or today's for a new job."""
        return self._read()["format"] if (self.folder / MANIFEST).is_file() else self.format

    def open(self, identity: Mapping[str, Any]) -> None:
        """Start a job, or check that the one here has this identity."""
        if (self.folder / MANIFEST).is_file():
            started = self._read()
            for key, difference in self.differences.items():
                if started.get(key) != identity[key]:
                    raise ListenersError(
                        f"The job in {self.folder} was started with {difference}. Resume it with "
                        "the same. To start again, name a new folder or delete that one."
                    )
        elif self.folder.exists() and any(p.name != SCRATCH for p in self.folder.iterdir()):
            raise ListenersError(f"{self.folder} holds other files. Name a new or empty folder.")
        else:
            (self.folder / SCRATCH).mkdir(parents=True, exist_ok=True)
            manifest = json.dumps({"format": self.format, **identity}, indent=1).encode()
            write_file(self.folder / MANIFEST, [manifest], self.folder / SCRATCH)

    def _read(self) -> dict[str, Any]:
        path = self.folder / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            manifest["format"] = int(manifest["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise ListenersError(f"{path} is damaged. Name a new folder.") from error
        check_format(manifest["format"], self.format, str(path))
        return manifest


def digest(files: Iterable[Path], root: Path) -> str:
    """The SHA-256 of the files' names below `root` and of their bytes."""
    total = hashlib.sha256()
    for file in files:
        total.update(json.dumps([file.relative_to(root).as_posix(), file.stat().st_size]).encode())
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                total.update(block)
    return total.hexdigest()


def digest_all(path: Path) -> str:
    """The digest of a file, or of every file below a folder."""
    if path.is_file():
        return digest([path], path.parent)
    return digest(sorted(filter(Path.is_file, path.rglob("*"))), path)
