"""Two things that only the `Language` object can do for our components.

spaCy has no hook for either: heads are its own classes, and cannot be extended. So a pipeline that
gets one of our encoders becomes an instance of a subclass of its own class.
"""

from functools import cache
from pathlib import Path
from typing import Any

from spacy.language import Language

from ..compat.stack import component_that_failed_to_load
from ..errors import ListenersError
from ..layers.transformer import nodes_of


class Host(Language):
    def from_disk(self, path: str | Path, **options: Any) -> Language:
        """Name the head whose files are damaged. Thinc fails on them before any layer is told."""
        try:
            return super().from_disk(path, **options)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            name = component_that_failed_to_load(error)
            if not any("link" in node.attrs for node in nodes_of(dict(self.components).get(name))):
                raise
            cause = str(error)
            if not isinstance(error, ListenersError):
                cause = f"It is damaged or doesn't fit the config ({error!r:.200}). Restore it."
            raise ListenersError(
                f"The component {name!r} cannot be loaded from {Path(path, name)}. {cause}"
            ) from error

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _new, (type(self).__bases__[-1],), vars(self)


def host(nlp: Language) -> None:
    """Methods on the instance would do too, but their cycle would keep dropped pipelines alive."""
    if not isinstance(nlp, Host):
        nlp.__class__ = _hosting(type(nlp))


@cache
def _hosting(language: type[Language]) -> type[Language]:
    return type(language.__name__, (Host, language), {"__module__": language.__module__})


def _new(language: type[Language]) -> Language:
    return object.__new__(_hosting(language))
