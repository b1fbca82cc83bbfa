"""One transformer encoder for many spaCy components."""

from typing import TYPE_CHECKING, Any

from .errors import ListenersError, ListenersWarning

if TYPE_CHECKING:
    from .pipeline.replace import replace_listeners

__all__ = ["ListenersError", "ListenersWarning", "replace_listeners"]


def __getattr__(name: str) -> Any:
    # Imported on first use: every `spacy.blank()` in the environment imports this package.
    if name == "replace_listeners":
        from .pipeline.replace import replace_listeners

        return replace_listeners
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
