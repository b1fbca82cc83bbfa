"""The categories of a table's rows: which columns hold them, and how a cell lists several."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..errors import ListenersError
from .kinds import InputFile
from .options import columns_named, option
from .text import check_text, naming

LABEL_NAMES = (
    "label|cats|accept|category|categories|class|classes|intent|sentiment|topic|target|tag"
)
NOT_LABELS = r"(.*[ _.-])?(id|idx|index|no|row)|_.*|meta|tokens|answer|column_1|unnamed.*"
"""Columns that number the rows, or that an annotation tool keeps for itself."""
TRUTHS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}

Row = tuple[int, dict[str, Any]]
"""A record's number in its file, and its fields apart from the text and the spans."""
Cats = dict[str, float] | None
"""A row's categories. `None` if nobody gave it any, and empty if none of them applies."""


def read_categories(source: InputFile, rows: Sequence[Row], required: bool) -> list[Cats]:
    """Each row's categories. With `required`, a file that has no column for them is an error."""
    columns = _find_columns(source, rows, required)
    flags = [name for name in columns if len(columns) > 1 and _holds_flags(name, rows)]
    separators = {name: _separator(source, name, rows) for name in columns if name not in flags}
    is_multiple = any(separators.values()) or len(columns) > 1
    found: list[Cats] = []
    for number, fields in rows:
        cats: Cats = None
        with naming(source.place(number)):
            for name in (name for name in columns if name in fields):
                if name in flags:
                    value = TRUTHS.get(to_label(fields[name]).lower(), 0.0)
                    cats = (cats or {}) | {to_label(name): value}
                elif (more := _parse(fields[name], separators[name])) is not None or is_multiple:
                    cats = (cats or {}) | (more or {})
        if cats and fields.get("answer") == "reject":  # Prodigy's "no" to the label that it showed.
            cats = dict.fromkeys(cats, 0.0)
        found.append(cats)
    return found


def to_label(value: Any) -> str:
    """A cell as a label, however it was saved: 1.0 is "1", and spaces around it don't count."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    label = str(value).lower() if isinstance(value, bool) else str(value).strip()
    if label.isascii():
        return re.sub(r"^(-?\d+)\.0$", r"\1", label)
    return unicodedata.normalize("NFC", check_text(label)).replace("\xa0", " ")


def _find_columns(source: InputFile, rows: Sequence[Row], required: bool) -> list[str]:
    filled = (name for _, fields in rows for name, cell in fields.items() if cell not in ("", None))
    names, stated = list(dict.fromkeys(filled)), source.options.label_column
    where = source.place(source.table.header_line if source.table else rows[0][0])
    settle = option("label_column")
    if stated:
        wanted = [stated] if stated in names else stated.split(",")
        matches = [[n for n in names if n.lower() == each.strip().lower()] for each in wanted]
        if all(matches) or not required:
            return [match[0] for match in matches if match]
        raise ListenersError(f"{where}: {settle} is {stated!r}. Name one of {_listed(names)}.")
    names = [name for name in names if not re.fullmatch(NOT_LABELS, name, re.IGNORECASE)]
    if len(named := columns_named(names, LABEL_NAMES)) > 1:
        raise ListenersError(
            f"{where}: The labels could be in {' or '.join(map(repr, named))}. Set {settle}."
        )
    if named or not required:
        return named
    if len(flags := [name for name in names if _holds_flags(name, rows)]) > 1:
        return flags
    if len(names) == 1 and 2 * len({str(row.get(names[0])) for _, row in rows}) <= max(
        4, len(rows)
    ):
        return names
    others = f"Name one of {_listed(names)} with {settle}" if names else 'Add a column "label"'
    raise ListenersError(f"{where}: No column holds labels or spans. {others}.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:20])


def _holds_flags(name: str, rows: Sequence[Row]) -> bool:
    """Whether the column says only yes or no, so that its name is the label."""
    return all(to_label(fields.get(name)).lower() in (*TRUTHS, "") for _, fields in rows)


def _separator(source: InputFile, name: str, rows: Sequence[Row]) -> str:
    """What stands between the labels in a cell of this column, or "" if each is one label.

    "Food, drink" may be one label. It is two if the column's name is a plural, or if most such
    parts are also found alone.
    """
    if source.options.label_separator is not None:
        return source.options.label_separator
    lines = {
        to_label(cell): number
        for number, fields in reversed(rows)
        if isinstance(cell := fields.get(name), str) and not cell.lstrip().startswith(("[", "{"))
    }
    for separator in "|;,":
        joined = sorted((cell for cell in lines if separator in cell), key=lines.__getitem__)
        parts = {part.strip() for cell in joined for part in cell.split(separator)} - {""}
        n_alone = len(parts & lines.keys())
        if parts and (2 * n_alone >= len(parts) or re.search("[^su]s$", name.lower())):
            return separator
        if n_alone or (parts and separator != ","):
            raise ListenersError(
                f"{source.place(lines[joined[0]])}: {joined[0]!r} may be one label or several. "
                f"Set {option('label_separator')} to {separator!r} for several, or to '' for one."
            )
    return ""


def _parse(cell: Any, separator: str) -> Cats:
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = parse_literal(cell)
    if isinstance(cell, dict):
        for label, value in cell.items():
            if not isinstance(value, int | float | None) or not 0 <= (value or 0) <= 1:
                raise ListenersError(f"{label!r} has the value {value!r:.40}. Write 0 to 1.")
        return {to_label(k): float(v) for k, v in cell.items() if v is not None} or None
    if isinstance(cell, list | tuple):
        if any(isinstance(each, list | tuple | dict) for each in cell):
            raise ListenersError(f"{cell!r:.60} is not a list of labels. Mend it.")
        return dict.fromkeys(filter(None, map(to_label, cell)), 1.0)
    parts = cell.split(separator) if separator and isinstance(cell, str) else [cell]
    return dict.fromkeys(filter(None, map(to_label, parts)), 1.0) or None


def parse_literal(cell: str) -> Any:
    """The list or the mapping that pandas or a JSON writer put in a cell, or else the cell."""
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(cell.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return cell
