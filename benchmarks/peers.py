"""Time the peer programs SPLATT, ALTO, STeF and CP-CALS by running them and parsing their output.

STeF's stock program times one cold sweep, so `time_stef` expects a driver that is run as
`program TENSOR RANK [CONFIGURATION]` and prints a line `sweep CONFIGURATION SECONDS`, the median of warm sweeps, for
the given configuration or else for its best few. CP-CALS is a library, so `time_cals` expects a driver too.
"""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

SPLATT_CONFIGURATIONS = [f"--csf {copies}{tile}" for copies in ("one", "two", "all") for tile in ("", " --tile")]
ALTO_CONFIGURATION = "-l als"


@dataclass(frozen=True)
class Timing:
    """Seconds for the MTTKRPs of all modes and for one CP-ALS iteration, without loading and packing.

    Passing `configuration` back repeats the measurement. Where the best sweep and the best iteration come from
    different configurations it names both, in that order, separated by "; ".
    """

    sweep: float
    iteration: float | None
    configuration: str


def time_splatt(
    program: Path, tensor: Path, rank: int, threads: int, configuration: str | None = None, launcher: Sequence[str] = ()
) -> Timing:
    """Time SPLATT in the given configuration, or else in its best. Its MPI build needs a `launcher`."""
    sweeps, iterations = {}, {}
    for flags in configuration.split("; ") if configuration else SPLATT_CONFIGURATIONS:
        command = _splatt_command(program, tensor, rank, threads, _iteration_count(tensor, rank))
        output = _run([*launcher, *command, "-v", *flags.split()], threads)
        seconds = [float(text) for text in _find(r"its = +\d+ \(([\d.]+)s\)", output)]
        mttkrp = float(_find(r"^ +MTTKRP +([\d.]+)s", output)[0])
        iterations[flags] = median(seconds[1:] or seconds)
        # SPLATT prints only the total MTTKRP time, so discount it for warm-up as the median discounts the iterations.
        discount = iterations[flags] / mean(seconds) if 0 < iterations[flags] < mean(seconds) else 1.0
        sweeps[flags] = discount * mttkrp / len(seconds)
    best_sweep, best_iteration = min(sweeps, key=sweeps.__getitem__), min(iterations, key=iterations.__getitem__)
    names = best_sweep if best_sweep == best_iteration else f"{best_sweep}; {best_iteration}"
    return Timing(sweeps[best_sweep], iterations[best_iteration], names)


def time_splatt_process(program: Path, tensor: Path, rank: int, threads: int, iterations: int) -> float:
    """Return the wall time of a whole `splatt cpd` process in its default configuration, loading included."""
    start = time.perf_counter()
    _run(_splatt_command(program, tensor, rank, threads, iterations), threads)
    return time.perf_counter() - start


def time_alto(program: Path, tensor: Path, rank: int, threads: int, configuration: str | None = None) -> Timing:
    """Time ALTO, which has one configuration. Its MTTKRP timer leaves out zeroing the output, which favours it."""
    flags = configuration or ALTO_CONFIGURATION
    count = _iteration_count(tensor, rank)
    output = _run([program, "-i", tensor, "-r", rank, "-m", count, "-e", "1e-300", "-x", 1, *flags.split()], threads)
    rows = _find(r"^it: .*time\(for MTTKRP\): ([\d.]+ s \([\d.]+) s\)", output)
    iterations, sweeps = zip(*(map(float, row.split(" s (")) for row in rows[1:] or rows), strict=True)
    return Timing(median(sweeps), median(iterations), flags)


def time_stef(program: Path, tensor: Path, rank: int, threads: int, configuration: str | None = None) -> Timing:
    """Time STeF, which does sweeps only, in the given configuration or else in its best."""
    output = _run([program, tensor, rank, *([configuration] if configuration else [])], threads)
    rows = map(str.split, _find(r"^sweep (\S+ \S+)$", output))
    sweep, name = min((float(seconds), name) for name, seconds in rows)
    return Timing(sweep, None, name)


def time_cals(program: Path, shape: tuple[int, ...], threads: int) -> float:
    """Run `program I J K THREADS`, which fits the models of many.py to a random tensor and prints `seconds S`."""
    return float(_find(r"^seconds (\S+)$", _run([program, *shape, threads], threads))[0])


def _splatt_command(program: Path, tensor: Path, rank: int, threads: int, iterations: int) -> list[object]:
    return [program, "cpd", tensor, "-r", rank, "-i", iterations, "-t", threads, "--tol", 0, "--seed", 1, "--nowrite"]


def _iteration_count(tensor: Path, rank: int) -> int:
    """Return enough iterations for a steady median, and few enough to take a second or two."""
    return max(10, min(100, 10**10 // (tensor.stat().st_size * rank)))


def _run(command: list[object], threads: int) -> str:
    arguments = [str(part) for part in command]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    result = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"`{' '.join(arguments)}` exited with status {result.returncode}:\n{result.stderr}")
    return result.stdout


def _find(pattern: str, output: str) -> list[str]:
    matches = re.findall(pattern, output, re.MULTILINE)
    if not matches:
        raise RuntimeError(f"no match for {pattern!r} in the peer's output:\n{output}")
    return matches
