"""Telling the user what was done to their data on the way in or out."""

from tcomp.warning import warn_caller


class DataWarning(UserWarning):
    """Entries were summed or rounded, rows or labels were left out, or a file can be read in two ways."""


def notify(message: str, category: type[Warning] = DataWarning) -> None:
    warn_caller(message, category)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(text: str, longest: int = 40) -> str:
    return repr(text if len(text) <= longest else text[:longest] + "...")
