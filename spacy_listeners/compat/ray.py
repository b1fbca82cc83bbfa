"""What `annotate` needs from Ray, and Ray has no option for."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


class TypedColumn(list):
    """A list of values of Arrow's type `kind`, or of `None`.

    Ray infers a column's type from each batch's values, which fails if all are `None`. Arrow reads
    a list's storage directly, so the storage holds a typed null for each `None`.
    """

    def __init__(self, values: Sequence[Any], kind: str) -> None:
        arrow = sys.modules.get("pyarrow")  # Without pyarrow, nothing infers types.
        self.values = list(values)
        super().__init__(arrow.array(self.values, kind) if arrow else self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)


def without_api_server() -> AbstractContextManager[Any]:
    """Within the block, `ray.init` starts no API server. It fails if Ray renames the method."""
    return mock.patch("ray._private.node.Node.start_api_server")
