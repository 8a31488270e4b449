"""Telling the user what was done to their data on the way in or out."""

import inspect
import warnings


class DataWarning(UserWarning):
    """Entries were summed or rounded, rows or labels were left out, or a file can be read in two ways."""


def notify(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the user's own line, however deep inside tcomp the cause was found."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("tcomp.", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(text: str, longest: int = 40) -> str:
    return repr(text if len(text) <= longest else text[:longest] + "...")
