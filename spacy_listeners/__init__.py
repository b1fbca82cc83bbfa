"""One transformer encoder for many spaCy components."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ListenersError, ListenersWarning

if TYPE_CHECKING:
    from .commands.annotate.annotator import Annotator
    from .listeners.configure import configure
    from .listeners.head_files import load_head, save_head
    from .listeners.replace import replace_listeners
    from .pipeline.vectors import get_output

__all__ = [
    "Annotator",
    "ListenersError",
    "ListenersWarning",
    "configure",
    "get_output",
    "load_head",
    "replace_listeners",
    "save_head",
]
_MODULES = {
    "Annotator": ".commands.annotate.annotator",
    "configure": ".listeners.configure",
    "get_output": ".pipeline.vectors",
    "load_head": ".listeners.head_files",
    "replace_listeners": ".listeners.replace",
    "save_head": ".listeners.head_files",
}


def __getattr__(name: str) -> Any:
    # Import each name on first use, because every `spacy.blank()` imports this package.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
