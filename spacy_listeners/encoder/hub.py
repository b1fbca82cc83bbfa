"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from ..errors import ListenersError

CONFIG = "config.json"


class CheckpointFiles:
    """`name` is a folder or a Hub id. Files on the Hub are downloaded when they are asked for."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.location = os.path.expanduser(name)
        self.is_folder = os.path.isdir(self.location)
        self.revision = revision
        self.unseen: set[str] = set()
        """Files that counted as absent only because the Hub could not be asked."""
        self._found: dict[str, Path | None] = {}

    @cached_property
    def commit(self) -> str | None:
        """The commit that all files come from, even if a branch moves on meanwhile."""
        config = None if self.is_folder else self.find(CONFIG)
        return config.parent.name if config else self.revision  # Cache folders are commits.

    @cached_property
    def is_offline(self) -> bool:
        """Whether the Hub cannot be reached, and the checkpoint is read from the local cache.

        The Hub is asked only once, because its client would retry each absent file for a long time.
        """
        if self.is_folder or not isinstance(self._cached(CONFIG, self.revision), str):
            return False
        try:
            get_hf_file_metadata(hf_hub_url(self.name, CONFIG, revision=self.revision))
        except Exception:  # Which errors a network has depends on the client's version.
            return True
        return False

    @property
    def offline_note(self) -> str:
        """A sentence to add to an error that a missing file may have caused, or ""."""
        return " The Hub cannot be reached, so only cached files were seen." * bool(self.unseen)

    def loading_options(self) -> dict[str, Any]:
        """Arguments with which `from_pretrained` reads this commit, and runs none of its code."""
        options = {"local_files_only": self.is_offline, "trust_remote_code": False}
        return {**options, "revision": self.commit or "main"}

    def find(self, filename: str) -> Path | None:
        """The local path of one of the checkpoint's files, or `None` if it has no such file."""
        if self.is_folder:
            path = Path(self.location, filename)
            if path.is_symlink() and not path.exists():
                raise ListenersError(
                    f"{path} is a link to a file that is gone. Copy the checkpoint again, with the "
                    "files that its links point to."
                )
            return path if path.is_file() else None
        if filename not in self._found:
            self._found[filename] = self._download(filename)
        return self._found[filename]

    def read_json(self, filename: str) -> dict[str, Any] | None:
        """The contents of a JSON file, or `None` if the checkpoint has no such file."""
        path = self.find(filename)
        if path is None:
            return None
        try:
            return {**json.loads(path.read_bytes())}
        except (ValueError, TypeError) as error:
            raise ListenersError(
                f"{path} is not a JSON object ({error}). Mend it or download it again."
            ) from error

    def _download(self, filename: str) -> Path | None:
        """Fetch a file. `None` means that the Hub has none: any other failure is an error."""
        revision = self.revision if filename == CONFIG else self.commit
        try:
            cached = self._cached(filename, revision)
            if self.is_offline and cached is None:
                self.unseen.add(filename)
            if self.is_offline or (cached is not None and filename != CONFIG):
                return Path(cached) if isinstance(cached, str) else None
            return Path(hf_hub_download(self.name, filename, revision=revision))
        except Exception as error:
            is_local = isinstance(error, LocalEntryNotFoundError)
            cause = (is_local and error.__cause__) or error
            if isinstance(error, EntryNotFoundError) and not is_local:
                return None
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if is_local and status == 404 and filename != CONFIG:
                return None  # A mirror's answer, without the Hub's own error header.
            at = f" at revision {self.revision!r}" if self.revision else ""
            raise ListenersError(
                f"{self.name!r} is not a folder, and could not be fetched from the Hugging Face "
                f"Hub{at}. Check the spelling, the network, the disk's free space and, for a "
                f"private model, the token. For {filename}, the Hub client said: {cause}"
            ) from error

    def _cached(self, filename: str, revision: str | None) -> object:
        """The cached path, `None` if the cache has no record, or a marker if the Hub has none."""
        return try_to_load_from_cache(self.name, filename, revision=revision)
