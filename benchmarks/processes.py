"""Time CP-ALS on two MPI processes against one, and against SPLATT's MPI build. Weigh the tensor on each of four.

Every process has one thread. The sides take turns for some rounds, and times are medians.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from peers import time_splatt
from sweeps import STEADY_RUNS
from tables import print_header, print_row

import tcomp
from tcomp.decompose.als import method as als

RANK, _ITERATIONS = 32, 30
_SPLATT_CONFIGURATIONS = "--tile; --verbose"  # tiled and plain; its MPI build has no --csf


class Sides(NamedTuple):
    """The medians of what one process measured and of what two did, and SPLATT's seconds on two."""

    one: dict[str, float]
    two: dict[str, float]
    splatt: float | None


def work(file: Path, sent_bytes: Callable[[], int] = int) -> None:
    """One process of a job. The first prints what all measured. `sent_bytes` reads the counter of its link."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    settings: dict[str, Any] = {"seed": 0, "max_iters": _ITERATIONS, "tol": 0, "threads": 1, "runs": STEADY_RUNS}
    settings["accelerate"] = False
    step, counts = als.ALS.step, []

    def counted(method: als.ALS) -> object:
        counts.append(sent_bytes())
        return step(method)

    watching = patch.object(als, "spare_memory", wraps=als.spare_memory)  # It is given the job.
    with watching as spy, patch.object(als.ALS, "step", counted):
        model = tcomp.cp_als(lambda: tcomp.read(file, comm=comm), RANK, comm=comm, **settings)
    storage = spy.call_args.args[0].data.values._storage
    stored = storage.entries().nbytes + sum(storage.packed(format).nbytes for format in storage.formats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    found = {"stored": comm.allreduce(stored, MPI.MAX), "peak": comm.allreduce(peak, MPI.MAX), "fit": model.fit}
    found["sent"] = comm.allreduce(np.median(np.diff(counts)), MPI.MAX)
    if not comm.rank:
        print(json.dumps(found | {"seconds": np.median(np.diff([iteration.time for iteration in model.history]))}))


def job(mpiexec: list[str], processes: int, file: Path, script: str = __file__) -> dict[str, float]:
    command = [*mpiexec, "-n", str(processes), sys.executable, script, "--work", str(file)]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def in_turns(mpiexec: list[str], file: Path, rounds: int, splatt: Path | None, script: str = __file__) -> Sides:
    ones, twos, peers, configuration = [], [], [], _SPLATT_CONFIGURATIONS
    for _ in range(rounds):
        ones.append(job(mpiexec, 1, file, script))
        twos.append(job(mpiexec, 2, file, script))
        assert np.isclose(ones[-1]["fit"], twos[-1]["fit"], rtol=1e-6)
        if splatt:
            timing = time_splatt(splatt, file, RANK, 1, configuration, [*mpiexec, "-n", "2"])
            configuration = timing.configuration.split("; ")[-1]
            peers.append(timing.iteration or 0)
    one, two = ({name: median(each[name] for each in side) for name in side[0]} for side in (ones, twos))
    return Sides(one, two, median(peers) if peers else None)


def print_times(found: Mapping[Path, Sides]) -> None:
    print_header(
        "iteration, ms", "one process", "two", "one / two", "SPLATT on two", "SPLATT / tcomp", "fits differ by"
    )
    for file, sides in found.items():
        one, two = 1e3 * sides.one["seconds"], 1e3 * sides.two["seconds"]
        peer = [1e3 * sides.splatt, 1e3 * sides.splatt / two] if sides.splatt else ["skipped", None]
        print_row(file.stem, one, two, one / two, *peer, f"{abs(sides.one['fit'] - sides.two['fit']):.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="TENSOR.tns")
    parser.add_argument("--mpiexec", type=shlex.split, default="mpiexec")
    parser.add_argument("--splatt", type=Path, help="SPLATT, built with the same MPI")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.files[0])

    found = {file: in_turns(arguments.mpiexec, file, arguments.rounds, arguments.splatt) for file in arguments.files}
    print_times(found)
    print_header("MB", "tensor on one", "on the fullest of four", "share, %", "peak on one", "highest of four")
    for file, (one, _, _) in found.items():
        four = job(arguments.mpiexec, 4, file)
        sizes = [one["stored"] / 1e6, four["stored"] / 1e6, 100 * four["stored"] / one["stored"]]
        print_row(file.stem, *sizes, one["peak"] / 1e6, four["peak"] / 1e6)


if __name__ == "__main__":
    main()
