"""Forecast an ALS iteration on more cores than this machine has.

The iteration is planned for that many threads, and its tasks are run and timed one by one. Each phase then counts as
long as it would take with every task going to the first free thread, and all the time between phases counts in full.
This leaves out memory bandwidth and the traffic between cores, so it is a bound and not a measurement.
"""

import argparse
import ctypes
import heapq
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from sweeps import STEADY_RUNS
from tables import print_header, print_row
from tensors import REAL, load

import tcomp
from tcomp.decompose.als.batch import Batch
from tcomp.runtime import pool

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_ITERATIONS = 6


class Forecast(NamedTuple):
    work: float  # The seconds of all the tasks together.
    parallel: float  # The seconds that the phases would take.
    serial: float


def forecast(tensor: tcomp.SparseTensor, rank: int, threads: int) -> Forecast:
    phases: list[tuple[float, float, float]] = []
    iterations: list[tuple[float, ...]] = []
    iterate = Batch.iterate

    def one_by_one(function: int, arguments: int, tasks: int, threads: int) -> Callable[[], None]:
        def run() -> None:
            began, call, loads = time.perf_counter(), _TASK(function), [0.0] * threads
            for task in range(tasks):
                start = time.perf_counter()
                call(arguments, task)
                heapq.heapreplace(loads, loads[0] + time.perf_counter() - start)
            phases.append((sum(loads), max(loads), time.perf_counter() - began))

        return run

    def timed(*arguments: object) -> object:
        phases.clear()
        start, errors = time.perf_counter(), iterate(*arguments)  # type: ignore[arg-type]
        whole, (work, parallel, inside) = time.perf_counter() - start, np.sum(phases, axis=0)
        iterations.append((work, parallel, whole - inside))
        return errors

    with patch.object(pool, "prepared", one_by_one), patch.object(Batch, "iterate", timed):
        tcomp.cp_als(
            tensor, rank, seed=0, accelerate=False, tol=0, max_iters=_ITERATIONS, threads=threads, runs=STEADY_RUNS
        )
    return Forecast(*np.min(iterations, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--tensors", nargs="+", default=REAL, metavar="NAME")
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--rank", type=int, default=32)
    arguments = parser.parse_args()
    columns = [f"{count}: {what}" for count in arguments.threads for what in ("work", "phases", "serial", "speed-up")]
    print_header("forecast, ms", "one thread", *columns)
    for name in arguments.tensors:
        tensor = load(name, arguments.data)
        alone, *others = (forecast(tensor, arguments.rank, count) for count in (1, *arguments.threads))
        whole = alone.work + alone.serial
        cells = [(*(1e3 * np.array(each)), whole / (each.parallel + each.serial)) for each in others]
        print_row(name, 1e3 * whole, *np.ravel(cells))


if __name__ == "__main__":
    main()
