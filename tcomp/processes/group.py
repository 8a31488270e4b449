"""Collective operations. `ProcessGroup` implements them for one process, and `mpi.py` for many.

Every method is collective: all processes call the same ones, in the same order.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tcomp.errors import OptionError

_Thing = TypeVar("_Thing")
_Numbers = TypeVar("_Numbers", int, float, NDArray[Any])
Message = tuple[int, NDArray[Any]]  # the other process, and a contiguous array


class ProcessGroup:
    size = 1
    number = 0  # this process's MPI rank, so named because "rank" already means a CP model's

    @property
    def leads(self) -> bool:
        return self.number == 0

    def sum(self, value: _Numbers) -> _Numbers:
        """Sum a value over the processes, element by element. All get the same bits, so they can branch on them."""
        return value

    def max(self, value: _Numbers) -> _Numbers:
        return value

    def any(self, condition: bool) -> bool:
        return bool(self.max(int(condition)))

    def allgather(self, thing: _Thing) -> list[_Thing]:
        """Return a list with a small object from every process."""
        return [thing]

    def allgather_on_node(self, thing: _Thing) -> list[_Thing]:
        """Return a list with a small object from every process that shares this one's cores and memory."""
        return [thing]

    def broadcast(self, thing: _Thing) -> _Thing:
        """Return the small object that process 0, the leader, passed."""
        return thing

    def transpose(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Send `counts[p]` to each process p, and return the number that each process sent to this one."""
        return counts

    def swap(self, sent: Sequence[Message], received: Sequence[Message]) -> None:
        """Send `sent` and fill the arrays of `received`. Between two processes, the arrays pair up in order."""
        with self.swapping(sent, received):
            pass

    @contextmanager
    def swapping(self, sent: Sequence[Message], received: Sequence[Message]) -> Iterator[None]:
        """As `swap`, while a block runs in lockstep. The block must leave the arrays alone."""
        yield
        for (_, source), (_, target) in zip(sent, received, strict=True):
            target[...] = source

    def in_lockstep(self) -> AbstractContextManager[None]:
        """Run a block that is not expected to fail. Its exchanges are quicker, but an exception in it ends the job."""
        return nullcontext()

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Run a block so that an exception on any process is raised on all of them."""
        yield

    def agree(self, settings: Mapping[str, object]) -> None:
        """Refuse settings that differ, which would have the processes compute nonsense or wait for each other."""
        mine = {name: repr(value) for name, value in settings.items()}
        for name, leaders in self.broadcast(mine).items():
            if mine.get(name) != leaders:
                both = f" ({leaders} and {mine.get(name)})" if len(leaders) < 40 else ""
                raise OptionError(f"processes 0 and {self.number} differ in {name}{both}; all must give the same")

    def even_share(self, count: int) -> range:
        """Return this process's part of `range(count)`."""
        return range(count * self.number // self.size, count * (self.number + 1) // self.size)


ALONE = ProcessGroup()


def even_cuts(count: int, parts: int) -> NDArray[np.int64]:
    """Return where each even share of `range(count)` begins, except for the first."""
    return np.array([count * number // parts for number in range(1, parts)], np.int64)


Group = ProcessGroup  # The name in the pickles of the first release.
