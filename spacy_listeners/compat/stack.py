"""Telling apart calls that spaCy makes in the same way for different ends."""

import traceback
from collections.abc import Callable


def is_within(function: Callable) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(None))
