"""How many threads BLAS may use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from tcomp.runtime import host


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _ThreadLimit:
    """BLAS has one thread count for the whole process, so it is set to the largest of the limits that are in force.

    A decomposition holds it to one thread, since idle BLAS threads spin and would slow the kernels. A large product
    inside that decomposition raises the limit for as long as it runs.
    """

    def __init__(self) -> None:
        self._lock, self._limits = threading.Lock(), list[int]()
        self._original = self._counts = list[int]()  # for each library

    def _hold(self, threads: int) -> None:
        with self._lock:
            if not self._limits:
                self._original = self._counts = [library.get_num_threads() for library in _libraries()]
            self._limits.append(threads)
            self._apply()

    def _release(self, threads: int) -> None:
        with self._lock:
            self._limits.remove(threads)
            self._apply()

    def _apply(self) -> None:
        counts = [min(max(self._limits), host.recent_cores())] * len(self._counts) if self._limits else self._original
        if counts != self._counts:
            for library, count in zip(_libraries(), counts, strict=True):
                library.set_num_threads(count)
            self._counts = counts

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        self._hold(threads)
        try:
            yield
        finally:
            self._release(threads)


blas_threads = _ThreadLimit()
