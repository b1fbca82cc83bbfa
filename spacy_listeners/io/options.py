"""The options that settle how an ambiguous file is read, and the search for a column by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import ListenersError

FORMATS = {
    **dict.fromkeys(["csv", "tsv", "unquoted-tsv"], "csv"),
    **dict.fromkeys(["json", "jsonl"], "jsonl"),
    **dict.fromkeys(["conll", "conllu"], "conll"),
    **{name: name for name in ("excel", "parquet", "spacy", "lines", "paragraphs")},
}
"""The values of `input_format` that say how a file stores its rows, each with its kind of file."""
LAYOUT_NAMES = ["doccano", "label-studio", "prodigy", "huggingface", "annotate", "table"]
"""The values of `input_format` that say which tool laid out the rows: see `layouts.py`."""
TEXT_NAMES = (
    "text|sentence|utterance|content|body|message|review|comment|tweet|post|query|question"
    "|document|description|abstract|input|data"
)


@dataclass(frozen=True)
class ReadOptions:
    """Each field is an option of the commands, and a setting of the corpus reader.

    text_column: The name of the column or key with the text. In a CoNLL file, its number from 1.
    label_column: The same for the labels. Several names, with commas, each hold one label.
    label_separator: What stands between the labels in one cell. With "", a cell is one label.
    repair: Widen a span that cuts through a token, and let a stray `I-` tag begin an entity.
    input_format: One of `FORMATS` or `LAYOUT_NAMES`, in place of the one that is recognised.
    encoding: The encoding of text files, in place of the one that is detected.
    """

    text_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    repair: bool = False
    input_format: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.input_format not in (None, *FORMATS, *LAYOUT_NAMES):
            raise ListenersError(
                f"{option('input_format')} is {self.input_format!r}. Write one of: "
                f"{', '.join([*FORMATS, *LAYOUT_NAMES])}."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError) as error:
            raise ListenersError(
                f"{option('encoding')} is {self.encoding!r}. Write a name such as utf-8 or cp1252."
            ) from error


DEFAULTS = ReadOptions()


class NoTextError(ListenersError):
    """A table or a JSON file holds no texts, so it may be a data set's metadata."""


def option(name: str) -> str:
    """How a message names a reading option, as a command and as a config spell it."""
    return f"--{name.replace('_', '-')} (in a config's [corpora], `{name}`)"


def listed(names: Sequence[str], most: int = 20) -> str:
    """Names from a user's file, in quotes and cut short, for a message."""
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    short = (name if len(name) <= 40 else f"{name[:37]}..." for name in names[:most])
    return ", ".join(map(repr, short)) + more


def columns_named(columns: Sequence[str], names: str) -> list[str]:
    """The likeliest columns for a pattern of `names`, such as "text|body", in any case or number.

    The pattern's first name beats the others, and a whole name beats a part, as in "Ticket text".
    """
    first = names.split("|")[0]
    for pattern in (first, f"({names})s?", rf".*[\s_.-]({names})s?|({names})[\s_.-](text|name)"):
        if found := [each for each in columns if re.fullmatch(pattern, each.strip(), re.I)]:
            return found
    return []


def word_columns(columns: Sequence[str]) -> list[str]:
    """The columns whose names say that they hold a text's words."""
    return [each for each in columns if re.fullmatch("(token|word)s?", each.strip(), re.I)]


def text_columns(columns: Sequence[str], options: ReadOptions) -> list[str]:
    """The columns that may hold the text, or else its words. An exact name beats another case."""
    wanted = options.text_column
    if (wanted or "text") in columns:
        return [wanted or "text"]
    if wanted:
        return columns_named(columns, re.escape(wanted))
    return columns_named(columns, TEXT_NAMES) or word_columns(columns)


def find_text_column(where: str, columns: Sequence[str], options: ReadOptions) -> str:
    """The one column with the text. `where` names the file and the line, for an error."""
    found, settle = text_columns(columns, options), option("text_column")
    if len(found) > 1:
        raise ListenersError(
            f"{where}: The text could be in {' or '.join(map(repr, found))}. Choose with {settle}."
        )
    if not found:
        raise NoTextError(
            f"{where}: No column is called {options.text_column or 'text'!r}. Name one of "
            f"{listed(columns)} with {settle}. A table needs a header row."
        )
    return found[0]
