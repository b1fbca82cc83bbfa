"""Checking for the extra `[torch]`, which training needs and prediction doesn't."""

from importlib.util import find_spec

from ..errors import ListenersError


def has_torch() -> bool:
    return find_spec("torch") is not None


def check_torch(needer: str = "Training", extra: str = "torch") -> None:
    """Raise "`needer` needs torch", with the command to install `extra`, if torch is missing."""
    if not has_torch():
        raise ListenersError(f"{needer} needs torch: pip install 'spacy-listeners[{extra}]'")
