"""Time whole programs, written as textbooks write them, against the NumPy or SciPy of a practised user.

Both sides are warm and allocate their results, which are compared first. They then take turns, and times are medians.
Planning is all of `compile`, with no cache on disk. Memory is the peak of a run, with its results and whatever is kept
between runs. Packed copies count only so far as they are larger than the twin's matrices, whose place they take.
"""

import argparse
import gc
import os
import re
import signal
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, mean, median
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sweeps import STEADY_RUNS, seconds
from tables import print_header, print_row
from textbooks import Data, Family, Textbook, development, equal, held_out

import tcomp

SETS = {"development": development.PROGRAMS, "held-out": held_out.PROGRAMS}  # Each is reported apart.
_LONGEST_REPEATED = 1.0  # seconds
_LONGEST_AWAITED = 10  # seconds
_FAILURES = (tcomp.TcompError, MemoryError, TimeoutError)
_PAUSE = 0.15  # seconds. Idle threads spin for a while, BLAS's and ours, and would slow the other side.
_LEAST_MEMORY = 1 << 20  # bytes. A side that takes less counts as taking this.
_PACKING = tracemalloc.Filter(True, "*/tensor/packing.py", all_frames=True)
_ARRAYS = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)


class Settings(NamedTuple):
    data: Data
    explain: bool
    quick: bool


class Trial(NamedTuple):
    """A program that has been planned and run once."""

    program: tcomp.Program
    results: dict[str, Any]
    planning: float
    first_run: float


class Score(NamedTuple):
    planning: float
    theirs: float
    ours: float
    memory: float | None  # ours over the twin's


def named_in(source: str, operands: SimpleNamespace) -> dict[str, Any]:
    names = set(re.findall(r"\w+", source))
    return {name: value for name, value in vars(operands).items() if name in names}


def converted(operands: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tcomp.SparseTensor.from_sparse(each) if issparse(each) else each for name, each in operands.items()}


def give_up(*_: object) -> None:
    raise TimeoutError


def try_once(source: str, operands: SimpleNamespace, outputs: Sequence[str], settings: Settings) -> Trial:
    given = converted(named_in(source, operands))
    started = time.perf_counter()
    program = tcomp.compile(source, given, outputs=outputs, runs=STEADY_RUNS)
    planning = time.perf_counter() - started
    if settings.explain:
        print(program.explain(), flush=True)
    started = time.perf_counter()
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_LONGEST_AWAITED)
    try:
        return Trial(program, program(), planning, time.perf_counter() - started)
    finally:
        signal.alarm(0)


def check(found: Any, wanted: Any) -> None:
    """The tolerance follows the largest entry, since terms may cancel."""
    if issparse(wanted):
        wanted = tcomp.SparseTensor.from_sparse(wanted)
        np.testing.assert_array_equal(found.coords, wanted.coords)
        found, wanted = found.values, wanted.values
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max())


def times(sides: Sequence[Trial | Callable[[], object]], settings: Settings) -> list[float]:
    """Median times from rounds in which the sides take turns. A very slow program's first run stands for it."""

    def timed(side: Trial | Callable[[], object]) -> float:
        if isinstance(side, Trial) and side.first_run > _LONGEST_REPEATED:
            return side.first_run
        time.sleep(_PAUSE)
        return seconds(side.program if isinstance(side, Trial) else side, 0.02 if settings.quick else 0.05)

    rounds = [[timed(side) for side in sides] for _ in range(1 if settings.quick else 3)]
    return [median(column) for column in zip(*rounds, strict=True)]


def peak_of_run(run: Callable[[], object]) -> int:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def memory_ratio(textbook: Textbook, operands: SimpleNamespace) -> float:
    """The program is compiled again, on new tensors, since tracing would have slowed the planning that was timed."""
    theirs = named_in(textbook.source, operands)
    matrices = sum(
        each.data.nbytes + each.indices.nbytes + each.indptr.nbytes for each in theirs.values() if issparse(each)
    )
    given = converted(theirs)
    tracemalloc.start(8)
    program = tcomp.compile(textbook.source, given, outputs=textbook.outputs, runs=STEADY_RUNS)
    program()
    gc.collect()
    arrays = tracemalloc.take_snapshot().filter_traces([_ARRAYS])
    tracemalloc.stop()
    kept, packed = (sum(trace.size for trace in each.traces) for each in (arrays, arrays.filter_traces([_PACKING])))
    ours = kept - min(packed, matrices) + peak_of_run(program)
    return max(ours, _LEAST_MEMORY) / max(peak_of_run(lambda: textbook.twin(operands)), _LEAST_MEMORY)


def score(textbook: Textbook, settings: Settings) -> Score:
    operands = textbook.operands(settings.data)
    trial, wanted = try_once(textbook.source, operands, textbook.outputs, settings), textbook.twin(operands)
    for name, each in zip(textbook.outputs, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        check(trial.results[name], each)
    theirs, ours = times([lambda: textbook.twin(operands), trial], settings)
    return Score(trial.planning, theirs, ours, memory_ratio(textbook, operands) if ours < _LONGEST_REPEATED else None)


def report_programs(title: str, textbooks: Sequence[Textbook], settings: Settings) -> None:
    print_header(f"{title} program", "planning, ms", "twin, ms", "tcomp, ms", "twin / tcomp", "memory, tcomp / twin")
    scores = []
    for textbook in textbooks:
        try:
            scores.append(score(textbook, settings))
        except _FAILURES as error:
            print_row(textbook.name, None, None, None, type(error).__name__, None)
            continue
        planning, theirs, ours, memory = scores[-1]
        print_row(textbook.name, 1e3 * planning, 1e3 * theirs, 1e3 * ours, f"{theirs / ours:.2g}", memory)
    if not scores:
        return
    slowest = min((each.theirs / each.ours for each in scores if each.theirs >= 1e-3), default=None)
    print_header("summary", title)
    print_row("programs that ran", f"{len(scores)} of {len(textbooks)}")
    print_row("twin / tcomp, geometric mean", geometric_mean(each.theirs / each.ours for each in scores))
    print_row("twin / tcomp, worst where the twin takes 1 ms or more", slowest and f"{slowest:.2g}")
    print_row("memory, worst", max((each.memory for each in scores if each.memory), default=None))
    print_row("planned in under a second", f"{mean(each.planning < 1 for each in scores):.0%}")


def report_families(families: Sequence[Family], settings: Settings) -> None:
    print_header("equal formulas", "times, ms", "slowest / fastest")
    for name, operands, sources in families:
        try:
            trials = [try_once(source, operands(settings.data), ["Y"], settings) for source in sources.values()]
        except _FAILURES as error:
            print_row(name, None, type(error).__name__)
            continue
        for trial in trials[1:]:
            check(trial.results["Y"], trials[0].results["Y"])
        found = times(trials, settings)
        listed = ", ".join(f"{way} {1e3 * each:.2f}" for way, each in zip(sources, found, strict=True))
        print_row(name, listed, max(found) / min(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tcomp or .tns files")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="run names that hold one of these")
    parser.add_argument("--tables", nargs="+", choices=[*SETS, "equal"], default=[*SETS, "equal"])
    parser.add_argument("--explain", action="store_true", help="print each plan")
    parser.add_argument("--quick", action="store_true", help="time one short round")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="make long axes N times shorter")
    arguments = parser.parse_args()
    os.environ["TCOMP_NO_CACHE"] = "1"

    settings = Settings(Data(arguments.data, arguments.shrink), arguments.explain, arguments.quick)
    tcomp.evaluate("y(i) = 2 * x(i)", {"x": np.ones(3)})  # The first program of a process also pays for imports.
    for table in arguments.tables:
        rows = equal.FAMILIES if table == "equal" else SETS[table]
        chosen = [row for row in rows if any(text.lower() in row.name.lower() for text in arguments.only)]
        if chosen and table == "equal":
            report_families(chosen, settings)
        elif chosen:
            report_programs(table, chosen, settings)


if __name__ == "__main__":
    main()
