"""Time reading and writing tensor files against a bare `np.loadtxt`, or other programs' files against their libraries.

    python benchmarks/files.py DATA/pydocs-cooc.tns [--repeats 2] [--writes]
    python benchmarks/files.py --published [--repeats 2]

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
from functools import partial
from pathlib import Path

import numpy as np

# By name, for tcomp imports on first use.
from tcomp import SparseTensor, TcompError, convert, from_grids, from_table, read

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


def published_kinds() -> dict:
    """Map each kind of file to its suffix, a writer that takes a scale, tcomp's reader and the library's own."""
    import duckdb
    import h5py
    import openpyxl
    import pandas
    import scipy.io
    import scipy.sparse
    import xarray

    random = np.random.default_rng(0)

    def array(scale):
        return random.random((round(100 * scale), 200, 60)).round(3)

    def matrix(scale):
        return scipy.sparse.random_array((round(50_000 * scale), 50_000), density=2e-4, format="csr", rng=random)

    def rows(count):
        return random.integers(1, 5000, (round(count), 3))

    def save_hdf5(path, scale):
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("X", data=array(scale), compression="gzip").attrs["MATLAB_class"] = b"double"
        if path.suffix == ".mat":
            with path.open("r+b") as stream:
                stream.write(b"MATLAB 7.3".ljust(124) + b"\0\2IM")

    def save_netcdf(path, scale, engine):
        packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -999}
        xarray.DataArray(array(scale), name="X").to_netcdf(path, engine=engine, encoding={"X": packing})

    def save_book(path, scale):
        book = openpyxl.Workbook()
        for row in [["a", "b", "c"], *rows(5000 * scale).tolist()]:
            book.active.append(row)
        book.save(path)

    def save_grids(path, scale):
        path.mkdir()
        for number, grid in enumerate(array(scale / 5 + 0.005)):
            pandas.DataFrame(grid).to_csv(path / f"{number}.csv")

    def load_hdf5(path):
        return h5py.File(path)["X"][()]

    def save_mat(make):
        return lambda path, scale: scipy.io.savemat(path, {"X": make(scale)}, do_compression=True)

    return {
        "MATLAB 7, dense": (".mat", save_mat(array), read, scipy.io.loadmat),
        "MATLAB 7, sparse": (".mat", save_mat(matrix), read, scipy.io.loadmat),
        "MATLAB 7.3": (".mat", save_hdf5, read, load_hdf5),
        ".npz, dense": (
            ".npz",
            lambda path, scale: np.savez(path, X=array(scale)),
            read,
            lambda path: np.load(path)["X"],
        ),
        ".npz, CSR": (
            ".npz",
            lambda path, scale: scipy.sparse.save_npz(path, matrix(scale)),
            read,
            scipy.sparse.load_npz,
        ),
        "NetCDF 3, packed": (".nc", partial(save_netcdf, engine="scipy"), read, xarray.load_dataarray),
        "NetCDF 4, packed": (".nc", partial(save_netcdf, engine="netcdf4"), read, xarray.load_dataarray),
        "workbook": (
            ".xlsx",
            save_book,
            partial(from_table, modes=["a", "b"], value="c"),
            partial(pandas.read_excel, engine="openpyxl"),
        ),
        "no header": (
            ".txt",
            lambda path, scale: pandas.DataFrame(rows(100_000 * scale)).to_csv(
                path, sep=" ", header=False, index=False
            ),
            partial(from_table, modes=[0, 1], value=2, header=False),
            lambda path: duckdb.connect().read_csv(str(path), header=False, sep=" ").fetchnumpy(),
        ),
        "grids": (
            "",
            save_grids,
            from_grids,
            lambda path: np.stack([pandas.read_csv(one, index_col=0) for one in path.iterdir()]),
        ),
    }


def in_fork(function):
    """Run a closure in a child process, which has the imports already, and a peak memory of its own."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(function()))
    child.start()
    child.join()
    assert not child.exitcode
    return results.get()


def growth(reader, tiny: Path, path: Path) -> tuple[float, int, int]:
    """Return the seconds to read the file, the growth in peak memory, and the bytes in tcomp's result."""
    before, found = measured(reader, tiny)[2], []
    seconds, _, peak = measured(lambda: found.append(reader(path)))
    return seconds, peak - before, getattr(getattr(found[0], "_entries", found[0]), "nbytes", 0)


def compare_published(repeats: int) -> None:
    print(f"{'':18}{'data MB':>9}{'seconds':>9}{'/ library':>11}{'peak / data':>13}{'the library':>13}")
    for name, (suffix, save, *readers) in published_kinds().items():
        with tempfile.TemporaryDirectory() as scratch:
            paths = {scale: Path(scratch, f"{round(100 * scale)}{suffix}") for scale in (0.01, 1, 10)}
            for scale, path in paths.items():
                in_fork(partial(save, path, scale))
            tiny, *others = paths.values()
            for path in others:
                runs = [[in_fork(partial(growth, reader, tiny, path)) for reader in readers] for _ in range(repeats)]
                (seconds, peak, size), (their_seconds, their_peak, _) = np.median(runs, axis=0)
                ratios = f"{seconds / their_seconds:11.2f}{peak / size:13.1f}{their_peak / size:13.1f}"
                print(f"{name:18}{size / 1e6:9.1f}{seconds:9.3f}{ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", help="a .tns file without a header")
    parser.add_argument("--published", action="store_true", help="time each kind at a usual size, and at ten times it")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--writes", action="store_true", help="time writing too")
    arguments = parser.parse_args()
    if arguments.published:
        return compare_published(arguments.repeats)
    if arguments.file is None:
        parser.error("name a file, or give --published")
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
