"""Making many small `DocBin`s fast to write and read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from srsly.msgpack import msgpack_decoders, msgpack_encoders


@contextmanager
def cached_msgpack_hooks() -> Iterator[None]:
    """In the block, srsly scans the entry points for hooks once, and not in every msgpack call."""
    originals = {each: each.get_all for each in (msgpack_decoders, msgpack_encoders)}
    for registry, get_all in originals.items():
        registry.get_all = cache(get_all)
    try:
        yield
    finally:
        for registry, get_all in originals.items():
            registry.get_all = get_all
