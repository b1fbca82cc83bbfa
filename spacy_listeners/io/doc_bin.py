"""Reading and writing `.spacy` files."""

import zlib
from pathlib import Path
from typing import BinaryIO

import srsly
from spacy.tokens import Doc, DocBin

from ..errors import ListenersError
from .text import open_bytes
from .writer import Annotated, OutputColumns, Writer


def read_doc_bin(file: Path) -> DocBin:
    """A `.spacy` file with its `user_data`. The format can only be read whole."""
    with open_bytes(file) as stream:
        data = stream.read()
    try:
        return DocBin(store_user_data=True).from_bytes(data)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise ListenersError(
            f"{file} is damaged, or is not a DocBin. Write it again, as `listeners convert` does."
        ) from error


class DocBinWriter(Writer):
    """The input's columns are in each document's `user_data` already."""

    def __init__(self, stream: BinaryIO, columns: OutputColumns) -> None:
        super().__init__(stream, columns)
        self.docs = DocBin(store_user_data=True)

    def encode(self, item: Annotated) -> Doc:
        # Try the encoding first, since `DocBin.add` would keep half of a document that fails.
        srsly.msgpack_dumps([item.doc.user_data, item.doc.cats])
        return item.doc

    def write(self, encoded: list[Doc]) -> None:
        for doc in encoded:
            self.docs.add(doc)

    def close(self) -> None:
        self.stream.write(self.docs.to_bytes())

    @staticmethod
    def count(file: Path) -> int | None:
        try:
            return len(read_doc_bin(file))
        except ListenersError:
            return None
