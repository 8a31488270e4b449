"""Giving a warning at the user's own line, however deep inside tcomp its cause was found."""

import inspect
import warnings


def warn_caller(message: str, category: type[Warning]) -> None:
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("tcomp.", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)
