"""Running native code that may take long, so that Ctrl-C or a failed check can stop it.

Python handles a signal only between two bytecodes of the main thread. So another thread does the work, while the
caller waits in Python, and sets a word that the code polls. Starting that thread takes longer than a short kernel
does, so work that has been quick before runs directly, with a deadline.
"""

import os
import threading
import time
from collections.abc import Callable

from tcomp.tensor.arrays import Array

_CHECK_EVERY = 0.02  # seconds
_DEADLINE = 0.25  # seconds; unwatched work is stopped after one to two times this


def run_watched(work: Callable[[], None], stop: Array, check: Callable[[], object] = lambda: None) -> bool:
    """Call `work`, and `check` periodically while it runs. On an exception, set `stop` and wait for the work.

    Returns whether the work ended within one check interval, in which case the caller may try `run_briefly` next time.
    """
    working, done, failures = threading.Lock(), threading.Event(), list[BaseException]()

    def run() -> None:
        with working:
            try:
                if not stop.any():
                    work()
            except BaseException as failure:
                failures.append(failure)
        done.set()

    stop.fill(0)
    try:
        threading.Thread(target=run, name="tcomp").start()
        was_quick = done.wait(_CHECK_EVERY)
        while not done.wait(_CHECK_EVERY):
            check()
    except BaseException:
        stop.fill(1)
        _wait_for(working)
        raise
    if failures:
        raise failures[0]
    return was_quick


def _wait_for(lock: "threading.Lock") -> None:
    """The code still writes to the caller's arrays, so a second Ctrl-C must not cut this short."""
    while True:
        try:
            with lock:
                return
        except KeyboardInterrupt:
            continue


class _Deadlines:
    """The stop words of the unwatched work in progress, and a thread that sets those that it finds twice in a row."""

    def __init__(self) -> None:
        self.lock, self.is_awake = threading.Lock(), False
        self.stops: dict[object, Array] = {}

    def enforce(self) -> None:
        earlier: set[object] = set()
        while True:
            time.sleep(_DEADLINE)
            with self.lock:
                for work in earlier & self.stops.keys():
                    self.stops[work].fill(1)
                if not (earlier := set(self.stops)):
                    self.is_awake = False
                    return


_deadlines = _Deadlines()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Deadlines.__init__(_deadlines))


def run_briefly(work: Callable[[], None], stop: Array) -> bool:
    """Call `work` on this thread, and return whether it ended by itself. If not, it has left its job half done."""
    key = object()
    try:
        with _deadlines.lock:
            _deadlines.stops[key] = stop
            if not _deadlines.is_awake:
                threading.Thread(target=_deadlines.enforce, name="tcomp", daemon=True).start()
                _deadlines.is_awake = True
        work()
    finally:
        with _deadlines.lock:
            _deadlines.stops.pop(key, None)
    return not stop[0]
