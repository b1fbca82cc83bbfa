"""The formats that `listeners annotate` writes, by their suffixes. `writer.py` has their base."""

from .conllu_writer import ConlluWriter
from .doc_bin import DocBinWriter
from .html import HtmlWriter
from .table_writers import CsvWriter, JsonlWriter, ParquetWriter
from .writer import Writer

WRITERS: dict[str, type[Writer]] = {
    "spacy": DocBinWriter,
    "jsonl": JsonlWriter,
    "csv": CsvWriter,
    "parquet": ParquetWriter,
    "conllu": ConlluWriter,
    "html": HtmlWriter,
}
