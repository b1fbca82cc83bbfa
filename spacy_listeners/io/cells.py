"""The value in a table's cell, as a label, a list or a mapping, however it was saved."""

import ast
import json
import math
import re
import unicodedata
from typing import Any

from .text import check_text

NUMPY_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
NUMPY_LIST = re.compile(rf"\[\s*(?:(?:{NUMPY_ITEM})\s+)+(?:{NUMPY_ITEM})\s*\]")
"""NumPy prints a list without commas. Python would read `['a' 'b']` as `['ab']`."""


def to_label(value: Any) -> str:
    """A cell as a label: 1.0 is "1", and spaces around it don't count. An empty cell gives ""."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    label = str(value).lower() if isinstance(value, bool) else str(value).strip()
    if label.isascii():
        return re.sub(r"^(-?\d+)\.0$", r"\1", label) if label.endswith(".0") else label
    return unicodedata.normalize("NFC", check_text(label)).replace("\xa0", " ")


def unpack(cell: Any) -> Any:
    """The list or the mapping that JSON, Python or NumPy printed in a cell, or else the cell."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{")):
        return cell
    if NUMPY_LIST.fullmatch(text):
        text = f"[{', '.join(re.findall(NUMPY_ITEM, text))}]"
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return cell


def to_list(cell: Any) -> list[Any]:
    """The items of a list in a cell, or else the cell's parts between spaces."""
    value = unpack(cell)
    return value if isinstance(value, list) else to_label(cell).split()
