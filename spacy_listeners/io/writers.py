"""The formats that `listeners annotate` writes, by their suffixes. `writer.py` has their base."""

from .conllu import ConlluWriter
from .csv_file import CsvWriter
from .doc_bin import DocBinWriter
from .html import HtmlWriter
from .json_file import JsonlWriter
from .parquet import ParquetWriter
from .writer import Writer

WRITERS: dict[str, type[Writer]] = {
    "spacy": DocBinWriter,
    "jsonl": JsonlWriter,
    "csv": CsvWriter,
    "parquet": ParquetWriter,
    "conllu": ConlluWriter,
    "html": HtmlWriter,
}
