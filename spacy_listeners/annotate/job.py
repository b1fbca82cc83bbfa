"""An annotation job's folder: what it was started with, and which shards are done."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import ListenersError
from ..files import check_format, recover, write_file

FORMAT = 1
MANIFEST = "job.json"
REJECTS = "rejects.jsonl"
SCRATCH = ".work"
DIFFERENCES = {
    "input": "other input",
    "pipeline": "another pipeline",
    "settings": "other overrides, --code or --shard-size",
}


class Job:
    """Every file appears whole or not at all, and a shard is done once its `.spacy` is there.

    So a shard can be written twice, by a retry or by a second driver, with no harm.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def open(self, identity: dict[str, Any]) -> None:
        """Start the job, or check that it is the one which was started here."""
        manifest = self.folder / MANIFEST
        if manifest.is_file():
            self._check(manifest, identity)
        elif self.folder.exists() and any(p.name != SCRATCH for p in self.folder.iterdir()):
            raise ListenersError(f"{self.folder} holds other files. Name a new or empty folder.")
        (self.folder / SCRATCH).mkdir(parents=True, exist_ok=True)
        self._remove("*.try")
        self._write(manifest, [json.dumps({"format": FORMAT, **identity}, indent=1).encode()])

    def _check(self, manifest: Path, identity: dict[str, Any]) -> None:
        try:
            started = json.loads(manifest.read_bytes())
            version = int(started["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise ListenersError(f"{manifest} is damaged. Name a new folder.") from error
        check_format(version, FORMAT, str(manifest))
        for key, difference in DIFFERENCES.items():
            if started.get(key) != identity[key]:
                raise ListenersError(
                    f"The job in {self.folder} was started with {difference}. Resume it with the "
                    f"same, as in its {MANIFEST}, or name a new folder."
                )

    def is_done(self, index: int) -> bool:
        return (self.folder / f"{index:06}.spacy").is_file()

    def count_try(self, index: int) -> int:
        """How often this run has begun the shard, now included."""
        path = self.folder / SCRATCH / f"{index:06}.try"
        with path.open("ab") as tally:
            tally.write(b".")
        return path.stat().st_size

    def save(self, index: int, docs: bytes, rejects: list[dict[str, Any]]) -> None:
        lines = [json.dumps(reject, default=str).encode() + b"\n" for reject in rejects]
        if lines:
            self._write(self._rejects_of(index), lines)
        else:
            self._rejects_of(index).unlink(missing_ok=True)
        self._write(self.folder / f"{index:06}.spacy", [docs])

    def close(self, n_shards: int) -> int:
        """Join the shards' rejects into one file, and count them."""
        if not all(map(self.is_done, range(n_shards))):
            raise ListenersError(
                f"The workers' shards are not in {self.folder}. Put it on storage that every node "
                "mounts at the same path."
            )
        parts = filter(Path.is_file, map(self._rejects_of, range(n_shards)))
        self._write(self.folder / REJECTS, (part.read_bytes() for part in parts))
        recover(self.folder / SCRATCH)
        self._remove("*.try")
        with (self.folder / REJECTS).open("rb") as lines:
            return sum(1 for _ in lines)

    def _remove(self, pattern: str) -> None:
        for path in (self.folder / SCRATCH).glob(pattern):
            path.unlink(missing_ok=True)

    def _rejects_of(self, index: int) -> Path:
        return self.folder / SCRATCH / f"{index:06}.rejects"

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        write_file(path, chunks, self.folder / SCRATCH)


def digest(files: Iterable[Path], root: Path) -> str:
    """Of the files' names below `root`, and their bytes."""
    total = hashlib.sha256()
    for file in files:
        total.update(json.dumps([file.relative_to(root).as_posix(), file.stat().st_size]).encode())
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                total.update(block)
    return total.hexdigest()
