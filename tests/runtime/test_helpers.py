"""Helper threads get ahead of their caller, and change neither its results nor its errors."""

import multiprocessing
import os
import threading

import pytest

from tcomp.processes import helpers
from tcomp.processes.helpers import Deferred, in_parallel
from tcomp.runtime import host, llvm


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(helpers, "thread_count", lambda: 4)


def test_results_come_in_order_though_the_work_overlaps():
    meeting = threading.Barrier(2, timeout=60)

    def square(number):
        if number < 2:
            meeting.wait()
        return number * number

    assert list(in_parallel(square, range(50))) == [number * number for number in range(50)]


def test_work_runs_once_however_many_want_it():
    runs = []
    deferred = Deferred(lambda: runs.append(1) or "done")
    assert list(in_parallel(lambda _: deferred.result(), range(20))) == ["done"] * 20
    assert runs == [1]


def test_work_may_defer_more_work():
    sums = in_parallel(lambda count: sum(in_parallel(abs, range(count))), range(30))
    assert list(sums) == [count * (count - 1) // 2 for count in range(30)]


@pytest.mark.parametrize("fails", ["work", "items"])
def test_a_failure_comes_in_its_turn(fails):
    def items():
        yield from (4, 2, 0 if fails == "work" else 1)
        raise KeyError

    found = []
    with pytest.raises(ZeroDivisionError if fails == "work" else KeyError):
        for quotient in in_parallel(lambda divisor: 4 // divisor, items()):
            found.append(quotient)
    assert found == ([1, 2] if fails == "work" else [1, 2, 4])


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(in_parallel(abs, range(-9, 0))) == list(range(9, 0, -1))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_does_the_work_that_a_helper_was_doing_at_the_fork():
    parent, begun, forked = os.getpid(), threading.Event(), threading.Event()

    def work():
        begun.set()
        return os.getpid() != parent or forked.wait(60)

    deferred = Deferred(work)
    begun.wait(60)
    child = multiprocessing.get_context("fork").Process(target=deferred.result)
    child.start()
    child.join(30)
    child.kill()
    forked.set()
    assert child.exitcode == 0 and deferred.result()


def test_modules_compiled_side_by_side_have_the_same_code():
    def code(number):
        text = f"define double @f(double %x) {{ %y = fmul double %x, {number}.5 ret double %y }}"
        return llvm.object_code(text, host.target())

    assert list(in_parallel(code, range(40))) == list(map(code, range(40)))
