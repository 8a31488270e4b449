"""What a whole job costs: start-up, threads, memory, growth with the nonzeros, and the process against SPLATT's."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from peers import time_splatt_process
from sweeps import Sweep, factors_for, race
from tables import print_header, print_row
from tensors import REAL, load, power_law

import tcomp

_RANK, _ITERATIONS = 32, 50
_SHAPE = (1_000_000, 500_000, 10_000)


def cpd(file: Path, rank: int, iterations: int, threads: int) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a whole process, with no kernel cached."""
    flags = ["-r", rank, "-i", iterations, "--tol", 0, "--seed", 1, "-t", threads, "--quiet"]
    command, start = [sys.executable, "-m", "tcomp", "cpd", file, *map(str, flags)], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"tcomp cpd failed on {file}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def whole_process(arguments: argparse.Namespace) -> None:
    print_header("whole process", "splatt cpd, s", "tcomp cpd, s", "ratio", "tcomp's peak, GB")
    ratios = []
    for name in REAL:
        file, theirs, ours = arguments.data / f"{name}.tns", [], []
        for _ in range(arguments.rounds):
            if arguments.splatt:
                theirs.append(time_splatt_process(arguments.splatt, file, _RANK, arguments.threads, _ITERATIONS))
            ours.append(cpd(file, _RANK, _ITERATIONS, arguments.threads))
        taken, peak = map(median, zip(*ours, strict=True))
        ratios += [median(theirs) / taken] if theirs else []
        print_row(name, median(theirs) if theirs else "skipped", taken, ratios[-1] if theirs else None, peak)
    print_row("geometric mean", None, None, geometric_mean(ratios) if ratios else None, None)


def first_answer(arguments: argparse.Namespace) -> None:
    """Time new processes against one that only imports SciPy's sparse solvers, which scales with the machine."""

    def seconds(script: str, **environment: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True, capture_output=True)
        return time.perf_counter() - start

    print_header("first decomposition", "import, s", "cold, s", "cached, s", "cold / import", "cached / import")
    with tempfile.TemporaryDirectory() as folder:
        draws = np.random.default_rng(0)
        cube = np.einsum("ir,jr,kr", *draws.random((3, 30, 4))) + 0.01 * draws.random((30, 30, 30))
        cases = {"flights.tcomp": (load("flights", arguments.data), 10), "cube.npy": (cube, 4)}
        for name, (tensor, rank) in cases.items():
            tcomp.write(file := Path(folder, name), tensor)
            fit = f"import tcomp; tcomp.cp_als(tcomp.read({str(file)!r}), {rank}, seed=1, threads={arguments.threads})"
            cached = partial(seconds, fit, TCOMP_NO_CACHE="0", TCOMP_CACHE_DIR=folder)
            cached()
            rounds = [(seconds("import scipy.sparse.linalg"), seconds(fit), cached()) for _ in range(arguments.rounds)]
            unit, cold, warm = map(median, zip(*rounds, strict=True))
            print_row(f"{name}, rank {rank}", unit, cold, warm, cold / unit, warm / unit)


def start_up(arguments: argparse.Namespace) -> None:
    print_header("first use", "plan, s", "compile and pack, s", "sweep on one thread, ms", "on all, ms", "ratio")
    for name in REAL:
        tensor = load(name, arguments.data)
        factors, marks = factors_for(tensor, _RANK), [time.perf_counter()]
        sweep = Sweep(tensor, factors, threads=arguments.threads)
        marks.append(time.perf_counter())
        sweep()
        marks.append(time.perf_counter())
        alone, together = race({"one": Sweep(tensor, factors, threads=1), "all": sweep}).values()
        stages = (end - start for start, end in pairwise(marks))
        print_row(name, *stages, 1e3 * alone, 1e3 * together, alone / together)


def growth(arguments: argparse.Namespace) -> None:
    print_header("nonzeros", "10 iterations at rank 16, s", "peak, GB")
    with tempfile.TemporaryDirectory() as folder:
        for draws in arguments.draws:
            # The tensor is made in a process of its own, since a child starts with its parent's peak.
            file = Path(folder, "power-law.tcomp")
            command = [sys.executable, __file__, str(file), "draw", "--draws", str(draws)]
            count = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
            print_row(count, *cpd(file, 16, 10, arguments.threads))


def draw(arguments: argparse.Namespace) -> None:
    tensor = power_law(_SHAPE, arguments.draws[0], exponent=0.8)
    tcomp.write(arguments.data, tensor)
    print(f"{tensor.nnz:,}")


if __name__ == "__main__":
    parts = {"process": whole_process, "first": first_answer, "start-up": start_up, "growth": growth, "draw": draw}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help='the folder of .tns files, or for "draw" the file to write')
    parser.add_argument("what", choices=parts)
    parser.add_argument("--splatt", type=Path, metavar="PROGRAM")
    parser.add_argument("--draws", nargs="+", type=int, default=[1_010_000, 10_100_000, 101_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    os.environ["TCOMP_NO_CACHE"] = "1"
    chosen = parser.parse_args()
    parts[chosen.what](chosen)
