"""Starting a local Ray without its API server, for which Ray has no option."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


def without_api_server() -> AbstractContextManager[Any]:
    """Within the block, `ray.init` starts no API server. It fails if Ray renames the method."""
    return mock.patch("ray._private.node.Node.start_api_server")
