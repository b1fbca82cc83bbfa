"""The stored form of an encoder: a safetensors file with checksums, handled in chunks.

The chunks are the header and then each tensor's own memory, so writing copies nothing. Written
one after another they make a file. Inside a head's `Model.to_bytes`, each is a msgpack value.
The `safetensors` package can open the file, but cannot write or read it in chunks.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy

from ...errors import ListenersError
from ...files import check_format
from .weight import Weight

FORMAT = 3
DTYPES: dict[str, numpy.dtype] = {
    "F32": numpy.dtype("<f4"),
    "I8": numpy.dtype("i1"),
    "U8": numpy.dtype("u1"),
}
MAX_CHUNK_BYTES = 2**30
MAX_HEADER_BYTES = 100_000_000  # The limit that safetensors sets.

Chunk = bytes | memoryview
Stored = tuple[dict[str, str], dict[str, Weight]]
"""Metadata, and tensors by name."""


def to_chunks(metadata: Mapping[str, str], weights: Mapping[str, Weight]) -> list[Chunk]:
    header: dict[str, dict] = {}
    digests = {}
    chunks: list[Chunk] = []
    offset = 0
    for name, weight in weights.items():
        data, shape = weight.data, list(weight.shape)
        dtype = next(code for code, each in DTYPES.items() if each == weight.array.dtype)
        end = offset + len(data)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        digests[name] = weight.digest
        chunks += [data[i : i + MAX_CHUNK_BYTES] for i in range(0, len(data), MAX_CHUNK_BYTES)]
        offset = end
    header["__metadata__"] = {**metadata, "format": str(FORMAT), "digests": json.dumps(digests)}
    header["__metadata__"]["checksum"] = _checksum(header)
    text = json.dumps(header, ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % 64)  # The tensors start on a cache line.
    return [len(text).to_bytes(8, "little"), text, *chunks]


def from_chunks(chunks: Iterable[Chunk], what: str) -> Stored:
    """Parse what `to_chunks` gave. The weights may share the chunks' memory."""
    chunks = list(chunks)
    remaining: Iterator[Chunk] = iter(chunks)

    def read(n_bytes: int) -> Chunk:
        parts = []
        while n_bytes > 0:
            parts.append(next(remaining))
            n_bytes -= len(parts[-1])
        if n_bytes:
            raise _damaged(what, "a chunk has the wrong length")
        return parts[0] if len(parts) == 1 else b"".join(parts)

    return _parse(read, sum(map(len, chunks)), what)


def read_file(path: Path, kind: str = "The encoder's file") -> Stored:
    """Read a stored encoder into memory. Mapped weights would change if the file did."""
    if not path.is_file():
        raise ListenersError(f"{kind} {path} is missing. Restore it from a good copy.")
    with path.open("rb") as file:
        return _parse(file.read, os.fstat(file.fileno()).st_size, f"{kind} {path}")


def _parse(read: Callable[[int], Chunk], size: int, what: str) -> Stored:
    header_size = int.from_bytes(read(8), "little") if size >= 8 else size
    if 8 + header_size > min(size, MAX_HEADER_BYTES):
        raise _damaged(what, "its header is cut short, or it is a Git LFS pointer")
    text = bytes(read(header_size))
    try:
        header = json.loads(text)
        metadata = header["__metadata__"]
        version = int(metadata["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(what, "its header cannot be read") from error
    del text
    check_format(version, FORMAT, what)
    if metadata.pop("checksum", None) != _checksum(header):
        raise _damaged(what, "its header does not match its checksum")
    digests = json.loads(metadata.pop("digests"))
    dtypes = {name: DTYPES[header[name]["dtype"]] for name in digests}
    sizes = {name: dtypes[name].itemsize * math.prod(header[name]["shape"]) for name in digests}
    expected = 8 + header_size + sum(sizes.values())
    if size != expected:
        raise _damaged(what, f"it has {size:,} bytes, and should have {expected:,}")
    weights = {}
    for name, digest in digests.items():
        array = numpy.frombuffer(read(sizes[name]), dtypes[name]).reshape(header[name]["shape"])
        weight = Weight(array)
        if weight.digest != digest:
            raise _damaged(what, f"the weights {name} do not match their checksum")
        weights[name] = weight.deduplicated()
    return metadata, weights


def _checksum(header: Mapping[str, dict]) -> str:
    return hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()


def _damaged(what: str, detail: str) -> ListenersError:
    return ListenersError(f"{what} is damaged: {detail}. Restore it from a good copy.")
