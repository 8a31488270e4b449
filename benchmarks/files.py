"""Time reading and writing tensor files against a bare `np.loadtxt`.

    python benchmarks/files.py DATA/pydocs-cooc.tns [--repeats 2] [--writes]

Each measurement is a fresh process, so that its peak memory is its own. Imports are not timed, and the file is in the
system's cache. The sides take turns, and times are medians.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from tcomp import SparseTensor, TcompError, convert, read  # by name, for tcomp imports on first use

_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024


def refuse(path: Path) -> None:
    try:
        read(path)
    except TcompError:
        return
    raise AssertionError(f"{path} was read")


def measured(function, *arguments) -> tuple[float, float, int]:
    started, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT
    return time.perf_counter() - started, time.process_time() - cpu, peak


def in_fresh_process(*call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(*call).result()


def check(text: Path, binary: Path) -> None:
    """Save the binary copy, and compare it with what NumPy reads."""
    convert(text, binary)
    tensor, table = read(binary), np.loadtxt(text)
    base = int(table[:, :-1].min() > 0)
    expected = SparseTensor(table[:, :-1].T.astype(np.int64) - base, table[:, -1])
    assert np.array_equal(tensor.coords, expected.coords) and np.array_equal(tensor.values, expected.values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="a .tns file without a header")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--writes", action="store_true", help="time writing too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        binary, absurd = Path(scratch, "copy.tcomp"), Path(scratch, "absurd.tns")
        in_fresh_process(check, arguments.file, binary)
        absurd.write_text("sptensor\n3\n9 9 9\n1000000000000000\n1 1 1 1\n")
        calls = {
            "np.loadtxt": (np.loadtxt, arguments.file),
            "read-text": (read, arguments.file),
            "read-binary": (read, binary),
            "refuse-absurd": (refuse, absurd),
        }
        if arguments.writes:
            calls["write-binary"] = convert, binary, Path(scratch, "out.tcomp")
            calls["write-text"] = convert, binary, Path(scratch, "out.tns")
        runs = {name: [] for name in calls}
        for _ in range(arguments.repeats):
            for name, results in runs.items():
                results.append(in_fresh_process(measured, *calls[name]))
    medians = {name: [*map(statistics.median, zip(*results, strict=True))] for name, results in runs.items()}
    print(f"{'':14}{'seconds':>9}{'CPU s':>9}{'peak MB':>9}{'/ loadtxt':>11}")
    for name, (seconds, cpu, peak) in medians.items():
        print(f"{name:14}{seconds:9.3f}{cpu:9.3f}{peak / 1e6:9.0f}{seconds / medians['np.loadtxt'][0]:11.2f}")


if __name__ == "__main__":
    main()
