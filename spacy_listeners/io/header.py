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
    """A row that names columns. Of several candidates, the one with the highest `rank` is taken."""

    number: int
    names: list[str]
    rank: tuple = ()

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


def find_header(rows: list[tuple[int, list[str]]], options: ReadOptions) -> Header:
    """The first row that names a text column and fits the rows below it, or else the first row.

    A title such as "Survey data" may name one too, but a title fills only one cell.
    """
    rows = [(number, [cell.strip() for cell in row]) for number, row in rows]
    best, widest, plain = Header(0, []), 0, options.text_column or "text"
    for i, (number, cells) in enumerate(rows[:MOST_TITLE_ROWS]):
        n_filled = sum(map(bool, cells))
        if n_filled > widest or cells == [plain]:  # Below a row that is as wide, a row is data.
            below = [row for _, row in rows[i + 1 :] if any(row)]
            n_fitting = sum(
                min(len(row), len(cells)) > 1 and _width(row) <= len(cells) for row in below
            )
            is_table = len(cells) > 1 and 2 * n_fitting >= len(below)
            rank = (
                plain in cells and not best.names,
                bool(text_columns(cells, options)),
                min(n_filled, 2) * is_table,
                cells == [plain],
                -number,
                n_fitting,
                n_filled,
            )
            best = Header(number, cells, rank) if rank > best.rank else best
        widest = max(widest, n_filled) if n_filled else 0
    return best


def _width(row: list[str]) -> int:
    """The number of cells up to the last one that isn't blank."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip()), 0)
