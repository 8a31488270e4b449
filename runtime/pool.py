"""The thread pool. Helper threads poll briefly for jobs in native code, without the GIL, and then sleep.

Which thread runs a task never changes its result, so tasks go to whoever is free. Each concurrent caller gets a pool
of its own, and a forked child starts with none.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import resources
from typing import Any

import numpy as np

from tcomp.ir.limits import MAX_TASKS
from tcomp.processes.helpers import Deferred
from tcomp.runtime import host, targets
from tcomp.runtime.cache import loaded
from tcomp.runtime.llvm import LoadedCode
from tcomp.tensor.arrays import address, aligned_empty

_IDLE_POLLS = 30_000  # about half a millisecond, longer than Python takes between two kernels
_HEADER_WORDS = 36  # the size of %pool in pool.ll, without its array of claims
_RELAX = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


@cache
def own_code() -> Deferred[LoadedCode]:
    """The first call starts to compile the pool's native half."""
    target = host.target()
    declaration, call = _RELAX.get(targets.platform(target.triple)[0], ("", ""))
    text = resources.files("tcomp.runtime").joinpath("pool.ll").read_text(encoding="utf-8")
    text += f"{declaration}\ndefine internal void @relax() nounwind {{\n  {call}\n  ret void\n}}\n"
    return loaded(text, target)


@cache
def _native() -> tuple[LoadedCode, Any, Any, Any]:
    code = own_code().result()
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    launch = ctypes.CFUNCTYPE(None, pointer, pointer, pointer, number, number)(code.address("tcomp_launch"))
    serve = ctypes.CFUNCTYPE(None, pointer, number, number)(code.address("tcomp_serve"))
    return code, launch, serve, ctypes.CFUNCTYPE(None, pointer, pointer, number)(code.address("tcomp_alone"))


class _Pool:
    def __init__(self) -> None:
        self._code, self._launch, self._serve, _ = _native()
        self._state = aligned_empty((_HEADER_WORDS + MAX_TASKS,), np.int64)
        self._state.fill(0)
        self._address = address(self._state)
        self._helpers: list[tuple[threading.Thread, threading.Lock]] = []
        self._open = True

    def run(self, function: int, arguments: int, tasks: int, threads: int) -> None:
        while len(self._helpers) < threads - 1:
            gate = threading.Lock()
            helper = threading.Thread(target=self._help, args=(len(self._helpers) + 1, gate), name="tcomp", daemon=True)
            helper.start()
            self._helpers.append((helper, gate))
        self._wake(threads - 1)
        self._launch(self._address, function, arguments, tasks, threads)

    def _wake(self, count: int) -> None:
        for _, gate in self._helpers[:count]:
            if gate.locked():
                gate.release()

    def _help(self, member: int, gate: threading.Lock) -> None:
        while gate.acquire() and self._open:
            self._serve(self._address, member, _IDLE_POLLS)

    def shut_down(self) -> None:
        self._open = False
        self._wake(len(self._helpers))
        for helper, _ in self._helpers:
            helper.join()


_idle: list[_Pool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _shut_down() -> None:
    """No helper may still be polling when the interpreter frees the code and the memory that it polls."""
    while _idle:
        _idle.pop().shut_down()


def run(function: int, arguments: int, tasks: int, threads: int) -> None:
    """Call `function(arguments, task)` for each task. Threads are capped at the cores, as more would only contend."""
    try:
        pool = _idle.pop()
    except IndexError:
        pool = _Pool()
    try:
        pool.run(function, arguments, tasks, min(threads, tasks, host.recent_cores()))
    finally:
        _idle.append(pool)


def prepared(function: int, arguments: int, tasks: int, threads: int) -> Callable[[], None]:
    """Return a call that does what `run` does. On one thread it needs no pool, and goes straight to native code."""
    if min(threads, tasks) > 1:
        return partial(run, function, arguments, tasks, threads)
    *_, alone = _native()
    return partial(alone, ctypes.c_void_p(function), ctypes.c_void_p(arguments), ctypes.c_int64(tasks))
