"""A column that keeps its type in Ray Data, even when all its values are `None`.

Ray infers each batch's types from its values, and a dict of columns has no way to state them.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any


class TypedColumn(list):
    """A list of values of Arrow's type `kind`, or of `None`.

    Arrow reads a list's storage directly. So that holds a null of this type for each `None`.
    """

    def __init__(self, values: Sequence[Any], kind: str) -> None:
        arrow = sys.modules.get("pyarrow")  # Where it isn't loaded, nothing infers types.
        self.values = list(values)
        super().__init__(arrow.array(self.values, kind) if arrow else self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)
