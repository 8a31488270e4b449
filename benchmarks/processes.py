"""Time CP-ALS on two MPI processes against one, and against SPLATT's MPI build. Weigh the tensor on each of four.

Every process has one thread. The sides take turns for some rounds, and times are medians.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
from peers import time_splatt
from sweeps import STEADY_RUNS
from tables import print_header, print_row

import tcomp
from tcomp.decompose.als import method as als

_RANK, _ITERATIONS = 32, 30
_SPLATT_CONFIGURATIONS = "--tile; --verbose"  # tiled and plain; its MPI build has no --csf


def work(file: Path) -> None:
    """One process of a job. The first prints what all measured."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    settings: dict[str, Any] = {"seed": 0, "max_iters": _ITERATIONS, "tol": 0, "threads": 1, "runs": STEADY_RUNS}
    settings["accelerate"] = False
    with patch.object(als, "spare_memory", wraps=als.spare_memory) as spy:  # It is given the job.
        model = tcomp.cp_als(lambda: tcomp.read(file, comm=comm), _RANK, comm=comm, **settings)
    storage = spy.call_args.args[0].data.values._storage
    stored = storage.entries().nbytes + sum(storage.packed(format).nbytes for format in storage.formats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    found = {"stored": comm.allreduce(stored, MPI.MAX), "peak": comm.allreduce(peak, MPI.MAX), "fit": model.fit}
    if not comm.rank:
        print(json.dumps(found | {"seconds": np.median(np.diff([iteration.time for iteration in model.history]))}))


def job(mpiexec: list[str], processes: int, file: Path) -> dict[str, float]:
    command = [*mpiexec, "-n", str(processes), sys.executable, __file__, "--work", str(file)]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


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

    print_header("iteration, ms", "one process", "two", "one / two", "SPLATT on two", "SPLATT / tcomp")
    alone = {}
    for file in arguments.files:
        rounds, configuration = [], _SPLATT_CONFIGURATIONS
        for _ in range(arguments.rounds):
            alone[file], pair = (job(arguments.mpiexec, processes, file) for processes in (1, 2))
            assert np.isclose(alone[file]["fit"], pair["fit"], rtol=1e-6)
            rounds.append([alone[file]["seconds"], pair["seconds"]])
            if arguments.splatt:
                timing = time_splatt(arguments.splatt, file, _RANK, 1, configuration, [*arguments.mpiexec, "-n", "2"])
                configuration = timing.configuration.split("; ")[-1]
                rounds[-1].append(timing.iteration or 0)
        one, two, *peer = (1e3 * median(times) for times in zip(*rounds, strict=True))
        print_row(file.stem, one, two, one / two, *([peer[0], peer[0] / two] if peer else ["skipped", None]))

    print_header("MB", "tensor on one", "on the fullest of four", "share, %", "peak on one", "highest of four")
    for file, one in alone.items():
        four = job(arguments.mpiexec, 4, file)
        sizes = [one["stored"] / 1e6, four["stored"] / 1e6, 100 * four["stored"] / one["stored"]]
        print_row(file.stem, *sizes, one["peak"] / 1e6, four["peak"] / 1e6)


if __name__ == "__main__":
    main()
