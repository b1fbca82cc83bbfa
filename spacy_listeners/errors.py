"""The error and the warning that this package raises. Each message names a cause and a fix."""

from typing import Any


class ListenersError(ValueError):
    """A config, a pipeline's wiring or a file would give a wrong result."""


class ListenersWarning(UserWarning):
    """The pipeline runs, but probably not as its author meant."""


def check_int(name: str, value: Any, low: int, high: int) -> None:
    """Check a whole-number setting. The config system lets "12" and `true` pass for one."""
    if type(value) is not int or not low <= value <= high:
        raise ListenersError(
            f"`{name}` is {value!r}. It must be a whole number from {low} to {high:,}, "
            "without quotes."
        )


def check_number(name: str, value: Any, low: float, high: float) -> None:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ListenersError(
            f"`{name}` is {value!r}. It must be a number from {low:g} to {high:g}, without quotes."
        )


def check_flag(name: str, value: Any) -> None:
    if type(value) is not bool:
        raise ListenersError(f"`{name}` is {value!r}. Write true or false, without quotes.")
