"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
import os
from pathlib import Path
from typing import Any

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)

from ..errors import ListenersError


class CheckpointFiles:
    """`name` is a folder or a Hub id. Files on the Hub are downloaded when they are asked for."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.location = os.path.expanduser(name)
        self.revision = revision
        self.unseen: set[str] = set()
        """Files that counted as absent only because the Hub could not be asked."""
        self._found: dict[str, Path | None] = {}

    def find(self, filename: str) -> Path | None:
        """The local path of one of the checkpoint's files, or `None` if it has no such file."""
        folder = Path(self.location)
        if folder.is_dir():
            path = folder / filename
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
        try:
            return Path(hf_hub_download(self.name, filename, revision=self.revision))
        except (EntryNotFoundError, HfHubHTTPError, HFValidationError) as error:
            if isinstance(error, LocalEntryNotFoundError):
                if self._is_absent(filename, error.__cause__):
                    return None
            elif isinstance(error, EntryNotFoundError):
                return None
            at = f" at revision {self.revision!r}" if self.revision else ""
            raise ListenersError(
                f"{self.name!r} is not a folder, and could not be fetched from the Hugging Face "
                f"Hub{at}. Check the spelling, the network and, for a private model, the token. "
                f"For {filename}, the Hub client said: {error.__cause__ or error}"
            ) from error

    def _is_absent(self, filename: str, cause: BaseException | None) -> bool:
        """Whether a file that is neither cached nor fetched may count as absent.

        A missing file changes the result, as when a cased model is lowercased for want of its
        `tokenizer_config.json`. So a server's error or a dropped connection never counts.
        """
        if filename == "config.json" or not self.find("config.json"):
            return False
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == 404:
            return True  # A mirror's answer, without the Hub's own error header.
        if try_to_load_from_cache(self.name, filename, revision=self.revision) is not None:
            return True  # The cache remembers that the Hub has no such file.
        if isinstance(cause, HfHubHTTPError) or self._hub_answers():
            return False
        self.unseen.add(filename)  # Offline, the cache is all that there is to go by.
        return True

    def _hub_answers(self) -> bool:
        try:
            get_hf_file_metadata(hf_hub_url(self.name, "config.json", revision=self.revision))
        except Exception as error:  # Which errors a network has depends on the client's version.
            return isinstance(error, HfHubHTTPError)
        return True
