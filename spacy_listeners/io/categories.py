"""The categories of a table's rows: which columns hold them, and how a cell lists several."""

import re
from collections.abc import Sequence
from typing import Any

from ..errors import ListenersError
from .cells import to_label, unpack
from .options import columns_named, listed, option
from .records import Cats, LabelledTable
from .text import naming

LABEL_NAMES = (
    "label|cats|category|categories|class|classes|intent|sentiment|topic|target|tag|accept"
)
ROW_NUMBERS = rf"(?!{LABEL_NAMES})(.*[ _.-])?(id|idx|index|no|row)|column_1|unnamed.*|_.*|meta"
"""The columns that number the rows, or that a program keeps for itself."""
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
SEPARATORS = {"|": r"\|", ";": ";", ",": ",", "#": r"(?<=\S)#(?=[^\s#])"}
"""What may stand between labels, with its pattern. The "#" of the label "C#" is no separator."""


def read_categories(
    table: LabelledTable, required: bool, known: Sequence[str] = (), joined_by: str = ""
) -> None:
    """Set each record's `cats`. With `required`, a file without a column for them is an error.

    A tool's layout may have `known` columns, and know what the labels in a cell are `joined_by`.
    """
    if not (columns := _find_columns(table, required, known)):
        return
    flags = [name for name in columns if len(columns) > 1 and _holds_flags(table, name)]
    table.take("one category each, as yes or no,", *flags)
    table.take("categories", *(others := sorted(set(columns) - set(flags))))
    separators = {name: _separator(table, name, joined_by) for name in others}
    # A file that writes "no" can leave a row unlabelled. Elsewhere an empty row means "none".
    writes_no = any(_truth(cell) == 0 for name in flags for cell in table.labels(name))
    for record in table.records:
        with naming(table.source.place(record.number)):
            record.cats = _read_flags(record.fields, flags, writes_no)
            for name, separator in separators.items():
                cats = _parse(cell := record.fields.get(name), separator)
                if cats is not None or (cell is not None and (separator or len(separators) > 1)):
                    record.cats = (record.cats or {}) | (cats or {})


def _find_columns(table: LabelledTable, required: bool, known: Sequence[str]) -> list[str]:
    names, stated = table.unread, table.source.options.label_column
    settle = option("label_column")
    if stated:
        lowered = {name.lower(): name for name in reversed(names)}
        wanted = [stated] if stated.lower() in lowered else stated.split(",")
        found = [lowered[key] for each in wanted if (key := each.strip().lower()) in lowered]
        if required and len(found) < len(wanted):
            raise table.error(f"{settle} is {stated!r}. Name one of {listed(names)}.")
        return found
    names = [name for name in names if not re.fullmatch(ROW_NUMBERS, name, re.IGNORECASE)]
    found = columns_named(known, "label") or list(known) or columns_named(names, LABEL_NAMES)
    is_named = any(re.fullmatch(f"({LABEL_NAMES})s?", name, re.IGNORECASE) for name in found)
    if required and not known and not is_named:
        flags = [name for name in names if _holds_flags(table, name)]
        if len(flags) > 1 and set(found) <= set(flags):  # "off_topic" can be one of the flags.
            return flags
        if not found and len(names) == 1:
            _check_classes(table, names[0])
        found = found or names
    if required and not found:
        raise table.error(f'No column holds labels or spans. Add "label", or set {settle}.')
    return [table.only("labels", found)] if found else []


def _check_classes(table: LabelledTable, name: str) -> None:
    """Refuse a column whose values hardly come again, such as dates or links."""
    if 2 * len(set(table.labels(name))) > max(4, len(table.records)):
        raise table.error(
            f"No column holds labels or spans. If {table.show(name)} does, name it with "
            f"{option('label_column')}."
        )


def _truth(cell: str) -> float | None:
    """1.0 for yes and 0.0 for no, as a word or a number. Any other cell gives `None`."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return TRUTHS.get(cell.lower())
    return number if number in (0, 1) else None


def _holds_flags(table: LabelledTable, name: str) -> bool:
    """Whether the column mostly says yes or no, so that its name is the label."""
    cells = table.labels(name)
    return 2 * sum(_truth(cell) is not None for cell in cells) >= len(cells)


def _read_flags(fields: dict[str, Any], flags: list[str], writes_no: bool) -> Cats:
    cells = {name: to_label(fields[name]) for name in flags if name in fields}
    for name, cell in cells.items():
        if cell and _truth(cell) is None:
            raise ListenersError(
                f"The column {name!r:.40} says yes or no, but has {cell!r:.40} here. Write 0 or 1, "
                f"or name only the other columns with {option('label_column')}."
            )
    if not cells or (writes_no and not any(cells.values())):
        return None
    return {to_label(name): _truth(cell) or 0.0 for name, cell in cells.items()}


def _separator(table: LabelledTable, name: str, joined_by: str) -> str:
    """The pattern that stands between the labels in this column's cells, or "" if there is none.

    "Food, drink" may be one label. It is two if most such parts are free: they stand first in one
    cell and last in another, or alone. It is one if no part is free, and the column has no
    name such as "labels". Other cases are refused.
    """
    if (stated := table.source.options.label_separator) is not None:
        return re.escape(stated)
    numbers = {
        to_label(cell): record.number
        for record in reversed(table.records)
        if isinstance(cell := record.fields.get(name), str) and unpack(cell) is cell
    }
    for separator, pattern in SEPARATORS.items():
        split = {
            cell: list(filter(None, map(str.strip, re.split(pattern, cell)))) for cell in numbers
        }
        joined = [cell for cell in numbers if re.search(pattern, cell)]
        if not (parts := [part for cell in joined for part in split[cell]]):
            continue
        free = {x[0] for x in split.values() if x} & {x[-1] for x in split.values() if x}
        n_free, is_comma = sum(part in free for part in parts), separator == ","
        if separator == joined_by or 2 * n_free >= len(parts) + is_comma:
            return pattern
        is_plural = columns_named([name], LABEL_NAMES) and re.search("[^s]s$", name.lower())
        if n_free or not is_comma or is_plural:
            cell = min(joined, key=numbers.__getitem__)
            raise ListenersError(
                f"{table.source.place(numbers[cell])}: {cell!r:.60} may be one label or several: "
                f"{listed(split[cell], 5)}. Set {option('label_separator')} to {separator!r} for "
                "several, or to '' for one."
            )
    return ""


def _parse(cell: Any, separator: str) -> Cats:
    cell = unpack(cell)
    if isinstance(cell, list) and cell and all(_is_pair(each) for each in cell):
        cell = dict(cell)  # Arrow gives a mapping as a list of pairs.
    if isinstance(cell, dict):
        for label, value in cell.items():
            if not isinstance(value, int | float | None) or not 0 <= (value or 0) <= 1:
                raise ListenersError(f"{label!r:.40} has the value {value!r:.40}. Write 0 to 1.")
        return {to_label(k): float(v) for k, v in cell.items() if v is not None} or None
    if isinstance(cell, list | tuple):
        if any(isinstance(each, list | tuple | dict) for each in cell):
            raise ListenersError(f"{cell!r:.60} is not a list of labels. Mend it.")
        return dict.fromkeys(filter(None, map(to_label, cell)), 1.0)
    parts = re.split(separator, cell) if separator and isinstance(cell, str) else [cell]
    return dict.fromkeys(filter(None, map(to_label, parts)), 1.0) or None


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
