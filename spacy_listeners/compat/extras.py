"""The extra `[torch]`, which prediction does without."""

from importlib.util import find_spec

from ..errors import ListenersError


def has_torch() -> bool:
    return all(map(find_spec, ("torch", "curated_transformers")))


def check_torch(needer: str = "Training", extra: str = "torch") -> None:
    """Name the extra if it is missing. `needer` is the subject of that sentence."""
    if not has_torch():
        raise ListenersError(f"{needer} needs torch: pip install 'spacy-listeners[{extra}]'")
