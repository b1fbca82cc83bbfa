"""`.spacy` output. The input's columns are in each document's `user_data` already."""

from pathlib import Path
from typing import BinaryIO

import srsly
from spacy.tokens import Doc, DocBin

from ..errors import ListenersError
from .corpus import read_doc_bin
from .writer import Annotated, Columns, Writer


class DocBinWriter(Writer):
    def __init__(self, stream: BinaryIO, columns: Columns) -> None:
        super().__init__(stream, columns)
        self.docs = DocBin(store_user_data=True)

    def encode(self, item: Annotated) -> Doc:
        # `DocBin.add` would keep half of a document that fails here.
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
