"""`listeners convert`: write labelled files as one `.spacy` file."""

from pathlib import Path
from typing import Annotated

import typer
from spacy.tokens import DocBin

from ..errors import ListenersError
from .common import (
    Encoding,
    Force,
    InputFormat,
    LabelColumn,
    LabelSeparator,
    Repair,
    TextColumn,
    check_new_file,
    inform,
    say,
)


def convert(
    source: Annotated[
        Path, typer.Argument(help="A CSV, JSON, CoNLL or CoNLL-U file, or a folder of them")
    ],
    target: Annotated[Path, typer.Argument(help="The .spacy file to write")],
    lang: Annotated[str, typer.Option("--lang", "-l", help="For tokenizing raw text")] = "en",
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    label_separator: LabelSeparator = None,
    repair: Repair = False,
    input_format: InputFormat = None,
    encoding: Encoding = None,
    force: Force = False,
) -> None:
    """Write labelled files as one .spacy file, for spaCy's own commands."""
    from ..files import write_file
    from ..io.gold import read_gold
    from ..io.options import ReadOptions
    from ..listeners.updates import SPAN_KEYS
    from ..words.factory import blank

    if target.suffix != ".spacy":
        raise ListenersError(f"{target} must end in .spacy.")
    check_new_file(target, force, source)
    options = ReadOptions(
        text_column, label_column, label_separator, repair, input_format, encoding
    )
    files = read_gold(source, blank(lang), options, inform)
    gold = [doc for _, each in files for doc in each]
    # Stored `user_data` is slow to read, so store it only if a document has more than the default.
    has_more = any(doc.user_data != {SPAN_KEYS: ()} for doc in gold)
    docs = DocBin(docs=gold, store_user_data=has_more)
    if not len(docs):
        raise ListenersError(f"{source} holds no documents. Check the path.")
    write_file(target, [docs.to_bytes()])
    say("good", f"Wrote {target}. Documents: {len(docs):,}. Words: {sum(map(len, docs.tokens)):,}.")
