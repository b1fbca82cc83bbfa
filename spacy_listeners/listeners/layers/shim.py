"""Translating Thinc's calls for stepping, copying and saving into calls on an engine."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thinc.api import Shim

from ...encoder.weights import storage
from ...engine import saving
from ...engine.device import device_named
from ...engine.engine import Engine
from ...files import write_file


class EncoderShim(Shim):
    """Thinc reaches whatever isn't one of its own layers through a shim. This one has no state."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(None)
        self.engine = engine

    def finish_update(self, optimizer: Any) -> None:
        self.engine.finish_update(optimizer)

    @contextmanager
    def use_params(self, params: dict) -> Iterator[None]:
        with self.engine.use_params(params):
            yield

    def to_device(self, device_type: str, device_id: int) -> None:
        self.engine.move_to(device_named(device_type, device_id))

    def __deepcopy__(self, memo: dict) -> "EncoderShim":
        return EncoderShim(copy.deepcopy(self.engine, memo))

    def to_bytes(self) -> list[storage.Chunk]:
        """Thinc packs the result with msgpack, which caps each value at 4 GiB: hence a list."""
        return saving.to_chunks(self.engine.contents())

    def from_bytes(self, data: list[bytes]) -> "EncoderShim":
        self.engine.restore(saving.from_chunks(data))
        return self

    def to_disk(self, path: str | Path) -> None:
        write_file(Path(path), self.to_bytes())

    def from_disk(self, path: str | Path) -> "EncoderShim":
        self.engine.restore(saving.from_file(Path(path)))
        return self
