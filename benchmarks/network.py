"""Run CP-ALS across shaped links, with each MPI process in a network namespace of its own.

It times two processes against one and against SPLATT's MPI build, and holds `explain --processes` to the times and to
the bytes that the kernel counted. With --failures it breaks a running job instead, and resumes it on one process.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
from namespaces import Cluster, enter_private_namespace, sent_bytes
from processes import RANK, in_turns, print_times, work
from tables import print_header, print_row

_TCOMP = [sys.executable, "-m", "tcomp"]
_ROUND_TRIPS = 2000
_LINK_TIMEOUT = 5  # seconds
_PATIENCE = 4 * _LINK_TIMEOUT


def ping() -> None:
    """One process of two. The first prints the microseconds that a short message takes, one way."""
    from mpi4py import MPI

    comm, word, clock = MPI.COMM_WORLD, np.zeros(1), []
    for _ in range(_ROUND_TRIPS):
        for step in (comm.Recv, comm.Send) if comm.rank else (comm.Send, comm.Recv):
            step(word, 1 - comm.rank)
        clock.append(time.perf_counter())
    if not comm.rank:
        print(1e6 * np.median(np.diff(clock)) / 2)


def explained(file: Path, gigabits: float, latency: float) -> tuple[float, float]:
    """Return the bytes that the busier of two processes is predicted to send in an iteration, and its milliseconds."""
    text = _output(*_TCOMP, "explain", file, "-r", RANK, "--processes=2", "--bandwidth", gigabits, "--latency", latency)
    sent, milliseconds = (re.findall(pattern, text)[0] for pattern in (r"\nmost .* (\S+)\n", r"would take (\S+) ms"))
    return float(sent.replace(",", "")), float(milliseconds.replace(",", ""))


def compare(mpiexec: list[str], arguments: argparse.Namespace) -> None:
    latency = float(_output(*mpiexec, "-n", 2, sys.executable, __file__, "--ping"))
    print(f"A short message takes {latency:.0f} µs, one way.")
    found = {file: in_turns(mpiexec, file, arguments.rounds, arguments.splatt, __file__) for file in arguments.files}
    print_times(found)
    print_header("iteration on two", "kB sent", "forecast", "error, %", "ms", "forecast", "error, %")
    for file, (_, two, _) in found.items():
        rounds = [explained(file, arguments.gigabits, latency) for _ in range(arguments.rounds)]
        sent, milliseconds = map(median, zip(*rounds, strict=True))
        pairs = (two["sent"] / 1e3, sent / 1e3), (two["seconds"] * 1e3, milliseconds)
        print_row(
            file.stem, *(cell for real, told in pairs for cell in (real, told, f"{100 * (told / real - 1):+.1f}"))
        )


def break_jobs(cluster: Cluster, mpiexec: list[str], file: Path) -> None:
    os.environ["TCOMP_LINK_TIMEOUT"] = str(_LINK_TIMEOUT)
    command = [*_TCOMP, "cpd", str(file), *f"-r {RANK} -i 60 --tol 0 --seed 0 --no-accelerate -t 1 -q --json".split()]
    expected = json.loads(_output(*command))["fit"]

    def pause(process: int) -> None:
        os.kill(process, signal.SIGSTOP)
        time.sleep(3 * _LINK_TIMEOUT)
        os.kill(process, signal.SIGCONT)

    faults: dict[str, Callable[[int], None]] = {
        f"stopped for {3 * _LINK_TIMEOUT} s": pause,
        "killed": lambda process: os.kill(process, signal.SIGKILL),
        "cut off": lambda _: cluster.connect(1, False),
    }
    print_header("process 1 is", "processes end, s", "mpiexec ends, s", "status", "resumed fit's error", "message")
    for name, fault in faults.items():
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
            saving = [*command, "--checkpoint", folder, "--resume"]
            job = subprocess.Popen([*mpiexec, "-n", "2", *saving, "--mpi"], stdout=log, stderr=log)
            while not Path(folder, "state.npz").exists() and job.poll() is None:
                time.sleep(0.01)
            began, launcher_took = time.monotonic(), f"over {_PATIENCE}"
            fault(*cluster.running(1, _TCOMP))
            while cluster.running(0, _TCOMP) or cluster.running(1, _TCOMP):
                assert time.monotonic() < began + 2 * _PATIENCE, "the job hangs"
                time.sleep(0.01)
            took = time.monotonic() - began
            with suppress(subprocess.TimeoutExpired):
                job.wait(_PATIENCE)
                launcher_took = f"{time.monotonic() - began:.1f}"
            job.kill()
            cluster.connect(1, True)
            log.seek(0)
            message = "".join(re.findall(r"tcomp: error: .*|signal 9.*", log.read())[:1])
            error = abs(json.loads(_output(*saving))["fit"] - expected)
            print_row(name, f"{took:.1f}", launcher_took, str(job.wait()), f"{error:.0e}", message)


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", metavar="TENSOR.tns")
    parser.add_argument("--gigabits", type=float, default=10, help="a second, on each link")
    parser.add_argument("--delay", type=float, default=50, help="microseconds, on each link")
    parser.add_argument("--mpiexec", type=shlex.split, default="mpiexec", help="MPICH's or Open MPI's")
    parser.add_argument("--splatt", type=Path, help="SPLATT, built with the same MPI")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--failures", action="store_true")
    for role in ("--work", "--ping"):
        parser.add_argument(role, action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.files[0], sent_bytes)
    if arguments.ping:
        return ping()
    if not arguments.files:
        parser.error("name a tensor")

    enter_private_namespace()
    cluster = Cluster(2)
    print(f"Each link has {cluster.shape(arguments.gigabits, arguments.delay)}", flush=True)
    mpiexec = cluster.launcher(arguments.mpiexec)
    return break_jobs(cluster, mpiexec, arguments.files[0]) if arguments.failures else compare(mpiexec, arguments)


if __name__ == "__main__":
    main()
