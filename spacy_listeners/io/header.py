"""The header of a CSV file or a sheet: finding it, and naming the cells below it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from .options import ReadOptions, text_columns
from .text import BOM

MOST_TITLE_ROWS, SAMPLE_ROWS = 50, 200
"""How many rows may lie above the header, and how many are looked at to find it."""

Rows = Iterable[tuple[int, list[str]]]
"""Each row's number in its file, and its cells."""


class BadRow(NamedTuple):
    """A row that cannot be read. The caller decides whether that ends the work."""

    reason: str
    given: Any


@dataclass(frozen=True)
class Header:
    """A row that names columns, with its number in the file. A sheet has no `separator`."""

    number: int
    names: list[str]
    separator: str = ""

    @cached_property
    def columns(self) -> list[str]:
        """The names, in which an empty or a repeated one gets its column's number."""
        columns: dict[str, None] = {}
        for i, name in enumerate(self.names, 1):
            columns[name if name and name not in columns else f"{name or 'column'}_{i}"] = None
        return list(columns)

    def without_empty_columns(self, rows: Rows) -> "Header":
        """The header without the last columns that have no name and nothing in any row."""
        if self.names[-1]:
            return self
        width = len(self.names)
        used = (_width(row) for _, row in rows if len(row) <= width)
        return replace(self, names=self.names[: max([_width(self.names), *used])])

    def records(self, rows: Rows) -> Iterator[tuple[int, dict[str, Any] | BadRow]]:
        """Each row that isn't empty, by column. A header that comes again is left out."""
        width = len(self.names)
        for number, row in rows:
            cells = [cell.lstrip(BOM).strip() for cell in row]
            if any(cells[width:]):
                why = f"It has {len(row)} cells, and the header has {width}. Put texts in quotes."
                yield number, BadRow(why, row)
            elif any(cells) and (width == 1 or [x.strip('"') for x in cells[:width]] != self.names):
                yield number, dict(zip(self.columns, row + [""] * width, strict=False))


def find_header(splits: dict[str, Rows], options: ReadOptions) -> Header | None:
    """The header among a file's first rows, which `splits` has under each possible separator.

    The header is the first row that names a text column. A title such as "Survey data" names one
    too, so a row is preferred if it has the very name "text", or fits the rows below it.
    """
    plain, found = options.text_column or "text", []
    for separator, numbered in splits.items():
        rows = [(number, [cell.strip() for cell in row]) for number, row in numbered]
        widest = 0
        for i, (number, cells) in enumerate(rows[:MOST_TITLE_ROWS]):
            n_filled = sum(map(bool, cells))
            if n_filled > widest or cells == [plain]:  # Below a row that is as wide, a row is data.
                below = [row for _, row in rows[i + 1 :] if any(row)]
                n_fitting = sum(len(row) > 1 and _width(row) <= len(cells) for row in below)
                is_sure = plain in cells or (n_filled > 1 and 2 * n_fitting >= len(below))
                found.append((Header(number, cells, separator), is_sure))
            widest = max(widest, n_filled) if n_filled else 0
    found.sort(key=lambda pair: (pair[0].number, -len(pair[0].names)))
    named = [pair for pair in found if text_columns(pair[0].names, options)]
    sure = [pair for pair in named if pair[1]]
    return next((header for header, _ in sure or named or found), None)


def _width(row: list[str]) -> int:
    """The number of cells up to the last one that isn't blank."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)
