"""The options that settle how an ambiguous file is read, and the search for a column by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import ListenersError

TEXT_NAMES = (
    "text|sentence|utterance|content|body|message|review|comment|tweet|post|query|question"
    "|document|description|abstract|input|data"
)


@dataclass(frozen=True)
class ReadOptions:
    """Each is an option of the commands, and a setting of the corpus reader.

    text_column: The name of the column or key with the text. In a CoNLL file, its number from 1.
    label_column: The same for the labels. Several names, with commas, each hold one label.
    label_separator: What stands between the labels in one cell. With "", a cell is one label.
    repair: Widen a span that cuts through a token, and let a stray `I-` tag begin an entity.
    input_format: The format, where a file's name and content don't show it.
    encoding: The encoding of text files, where the one that was detected is wrong.
    """

    text_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    repair: bool = False
    input_format: str | None = None
    encoding: str | None = None


DEFAULTS = ReadOptions()


class NoTextError(ListenersError):
    """A table or a JSON file holds no texts, so it may be a data set's metadata."""


def option(name: str) -> str:
    """How a message names a reading option, as a command and as a config spell it."""
    return f"--{name.replace('_', '-')} (in a config's [corpora], `{name}`)"


def columns_named(columns: Sequence[str], names: str) -> list[str]:
    """The likeliest columns for a pattern of `names`, such as "text|body", in any case or number.

    The pattern's first name beats the others, and a whole name beats a part, as in "Ticket text".
    """
    first = names.split("|")[0]
    for pattern in (first, f"({names})s?", f".*[ _.-]({names})s?|({names})[ _.-](text|name)"):
        if found := [each for each in columns if re.fullmatch(pattern, each.strip(), re.I)]:
            return found
    return []


def text_columns(columns: Sequence[str], options: ReadOptions) -> list[str]:
    """The columns that may hold the text. An exact name beats one in another case."""
    wanted = options.text_column
    if (wanted or "text") in columns:
        return [wanted or "text"]
    return columns_named(columns, re.escape(wanted) if wanted else TEXT_NAMES)


def find_text_column(where: str, columns: Sequence[str], options: ReadOptions) -> str:
    """The one column with the text. `where` names the file and the line, for an error."""
    found, settle = text_columns(columns, options), option("text_column")
    if len(found) > 1:
        raise ListenersError(
            f"{where}: The text could be in {' or '.join(map(repr, found))}. Choose with {settle}."
        )
    if not found:
        listed = ", ".join(f"{each!r:.40}" for each in columns[:20])
        raise NoTextError(
            f"{where}: No column is called {options.text_column or 'text'!r}. Name one of {listed} "
            f"with {settle}. A table needs a header row."
        )
    return found[0]
