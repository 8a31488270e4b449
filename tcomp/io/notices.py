"""Telling the user what was done to their data on the way in or out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tcomp.processes.group import ProcessGroup
from tcomp.warning import warn_caller

_Notice = tuple[str, type[Warning]]
_HELD: ContextVar[list[_Notice] | None] = ContextVar("held", default=None)


class DataWarning(UserWarning):
    """Entries were summed or rounded, rows or labels were left out, or a file can be read in two ways."""


def notify(message: str, category: type[Warning] = DataWarning) -> None:
    if (held := _HELD.get()) is None:
        warn_caller(message, category)
    else:
        held.append((message, category))


@contextmanager
def notifying_once(group: ProcessGroup) -> Iterator[None]:
    """Hold back the notices of a block that every process runs. At its end, process 0 gives each distinct one."""
    if group.size == 1:
        yield
        return
    held: list[_Notice] = []
    token = _HELD.set(held)
    try:
        yield
    finally:
        _HELD.reset(token)
    notices = dict.fromkeys(notice for own in group.allgather(held) for notice in own)
    for notice in notices if group.leads else ():
        notify(*notice)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(text: str, longest: int = 40) -> str:
    return repr(text if len(text) <= longest else text[:longest] + "...")
