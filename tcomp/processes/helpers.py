"""Helper threads, for Python code that spends its time in NumPy or LLVM and so does not hold the GIL.

Helpers only ever get ahead of the caller, who does whatever they have not begun. So nothing waits in a queue, and a
process that has forked or cannot start a thread loses only time. A helper ends as soon as there is no work for it.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 8  # More would only wait for the GIL.
_ITEMS_AHEAD = 4  # for each helper
CHUNK = 1 << 16  # entries whose temporaries stay in cache
_CHUNKS_AT_ONCE = 4


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def allowed_threads(wanted: int) -> int:
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(wanted, int(cap)) if cap.isdecimal() and int(cap) else wanted


def thread_count() -> int:
    """How many threads share the work, the caller included."""
    return allowed_threads(min(len(usable_cores()), _MOST_THREADS))


class Deferred(Generic[_Result]):
    """Work that a helper may do before its result is wanted. It must wait for no other work than what it defers itself.

    If it fails on a helper, it runs again for the caller, who so gets the exception as if there were no helpers.
    So running it twice must do no harm.
    """

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work: Callable[[], _Result] | None = work
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may leave one locked for good
        _helpers.offer(self)

    @property
    def _lock(self) -> "threading.Lock":
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def result(self) -> _Result:
        while self._work and self._lock.locked() and _helpers.do_next():
            pass
        return self._run()

    def _run(self) -> _Result:
        with self._lock:
            if self._work:
                self._result, self._work = self._work(), None
        return self._result


def in_parallel(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """As `map`, with the helpers a few items ahead. A failure to get an item is raised after the earlier results."""
    pending, ahead = deque[Callable[[], _Result]](), _ITEMS_AHEAD * (thread_count() - 1)
    remaining, failure = iter(items), None
    while True:
        try:
            work = partial(function, next(remaining))
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        pending.append(Deferred(work).result if pending else work)  # A single item needs no helper.
        if len(pending) > ahead:
            yield pending.popleft()()
    while pending:
        yield pending.popleft()()
    if failure:
        raise failure


def by_chunks(function: Callable[[slice], _Result], count: int, size: int = CHUNK) -> list[_Result]:
    """Apply a function to each run of `size` among `count` places, on all threads. No places give one empty run."""
    if count <= size:
        return [function(slice(0, count))]
    chunks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    batches = (chunks[first : first + _CHUNKS_AT_ONCE] for first in range(0, len(chunks), _CHUNKS_AT_ONCE))
    return [result for results in in_parallel(lambda batch: [*map(function, batch)], batches) for result in results]


class _Helpers:
    def __init__(self) -> None:
        self._lock, self._count = threading.Lock(), 0
        self._offered = deque[weakref.ref[Deferred[Any]]]()  # Work that has lost its caller is dropped.

    def offer(self, deferred: Deferred[Any]) -> None:
        if (most := thread_count() - 1) == 0:
            return
        with self._lock, suppress(RuntimeError):  # There may be no more threads, or the interpreter may be ending.
            self._offered.append(weakref.ref(deferred))
            if self._count < most:
                threading.Thread(target=self._help, name="tcomp", daemon=False).start()
                self._count += 1

    def do_next(self) -> bool:
        """Do the oldest work that nobody has begun, and return whether there was any."""
        with suppress(IndexError):
            while not (deferred := self._offered.popleft()()) or deferred._lock.locked():
                pass
            with suppress(Exception):
                deferred._run()
            return True
        return False

    def _help(self) -> None:
        """A helper is no daemon, since LLVM must not be at work while the process exits."""
        while True:
            with self._lock:
                if not self._offered or not threading.main_thread().is_alive():
                    self._count -= 1
                    return
            self.do_next()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Helpers.__init__(_helpers))
