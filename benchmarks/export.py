"""Exported kernels against the JIT, on the MTTKRPs of one ALS sweep; the time that starting takes; and the cache.

python benchmarks/export.py DATA/babynames.tns DATA/wordnet.tns --rank 32
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sweeps import STEADY_RUNS, factors_for, race, seconds

import tcomp
from tcomp.api.functions import mttkrp_statement
from tcomp.formats.arrays import Array, address, aligned_copy

_PINS = {"nothing": [], "rank": ["r"], "all": ["r", "T"]}
_C_CALLER = """
#include "tcomp_program.h"
static tcomp_program p;
tc_error prepare(const int64_t *coordinates, const void *values, const double **factors) {
    %s
    p.in_T.values = values;
    return tcomp_program_prepare(&p);
}
void sweep(void) { %s }
const double *last_product(void) { return p.out_M%d; }
void release(void) { tcomp_program_release(&p); }
"""
_COUNTING_COMPILATIONS = """
import sys
from unittest.mock import patch
import tcomp
from tcomp.runtime import llvm
with patch.object(llvm, "object_code", wraps=llvm.object_code) as compiler:
    tcomp.cp_als(tcomp.read(sys.argv[1]), 16, seed=0, max_iters=2)
print(compiler.call_count)
"""
_FLIGHTS = Path(__file__).parents[1] / "examples/data/flights.tns.gz"


def sweep_source(order: int) -> str:
    return "\n".join(f"{mttkrp_statement(order, mode)}; A{mode} = call keep(A{mode})" for mode in range(order))


def from_python(program: Callable[..., dict[str, Any]]) -> tuple[Callable[[], object], Array]:
    """The sweep, and its last product."""
    out = {name: result for name, result in program().items() if name.startswith("M")}
    return partial(program, out=out), [*out.values()][-1]


def from_c(
    folder: Path, tensor: tcomp.SparseTensor, factors: Sequence[Array], threads: int
) -> tuple[ctypes.CDLL, Array]:
    modes, (rows, rank) = range(tensor.ndim), factors[-1].shape
    setup = [f"p.threads = {threads}; p.length_r = {rank}; p.in_T.count = {tensor.nnz};"]
    for mode in modes:
        setup.append(f"p.length_i{mode} = {tensor.shape[mode]}; p.in_A{mode} = factors[{mode}];")
        setup.append(f"p.in_T.coordinates[{mode}] = coordinates + {mode * tensor.nnz};")
    runs = " ".join(f"tcomp_program_run{mode + 1}(&p);" for mode in modes)
    (folder / "caller.c").write_text(_C_CALLER % ("\n".join(setup), runs, modes[-1]))
    command = ["cc", "-O2", "-fopenmp", "-fPIC", "-shared", "caller.c", "program.o", "-o", "caller.so"]
    subprocess.run(command, cwd=folder, check=True)

    library = ctypes.CDLL(str(folder / "caller.so"))
    library.prepare.restype, library.last_product.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_double)
    stored = json.loads((folder / "manifest.json").read_bytes())["values"]["T"]["stored_type"]
    arrays = np.ascontiguousarray(tensor.coords, np.int64), tensor.values.astype(stored), [*map(address, factors)]
    if error := library.prepare(*(np.asarray(array).ctypes for array in arrays)):
        raise RuntimeError(error.decode())
    library.sweep()
    return library, np.ctypeslib.as_array(library.last_product(), (rows, rank))


def compare(tensor: tcomp.SparseTensor, rank: int, threads: int, scratch: Path) -> Mapping[str, float]:
    factors = [aligned_copy(factor) for factor in factors_for(tensor, rank)]
    operands = {"T": tensor, "keep": np.asarray, **{f"A{mode}": factor for mode, factor in enumerate(factors)}}
    program = tcomp.compile(sweep_source(tensor.ndim), operands, threads=threads, runs=STEADY_RUNS)
    runs, libraries = {}, []
    runs["jit"], expected = from_python(program)
    for name, pin in _PINS.items():
        program.export(folder := scratch / name, pin=pin)
        runs[f"load/{name}"], loaded = from_python(tcomp.load_program(folder, operands, threads=threads))
        library, computed = from_c(folder, tensor, factors, threads)
        runs[f"C/{name}"] = library.sweep
        libraries.append(library)
        np.testing.assert_allclose([loaded, computed], [expected, expected], rtol=1e-9)
    times = race(runs, rounds=7)
    for library in libraries:
        library.release()
    return times


def print_start_times() -> None:
    for name, command in {"import tcomp": ["-c", "import tcomp"], "tcomp --help": ["-m", "tcomp", "--help"]}.items():
        start = partial(subprocess.run, [sys.executable, *command], capture_output=True, check=True)
        print(f"{name}: {seconds(start, budget=0.5):.3f} s")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TCOMP_CACHE_DIR": cache, "TCOMP_NO_CACHE": "0"}
        for state in ("cold", "warm"):
            started = time.perf_counter()
            count = subprocess.check_output([sys.executable, "-c", _COUNTING_COMPILATIONS, _FLIGHTS], env=environment)
            taken = time.perf_counter() - started
            print(f"{state} cache: {int(count)} kernels compiled; a process ran two sweeps of flights in {taken:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    print_start_times()
    print("Times are relative to the JIT's, by caller and by what is pinned.")
    for file in arguments.files:
        tensor = tcomp.read(file)
        assert isinstance(tensor, tcomp.SparseTensor)
        with tempfile.TemporaryDirectory() as scratch:
            times = dict(compare(tensor, arguments.rank, arguments.threads, Path(scratch)))
        jit = times.pop("jit")
        print(f"{file.stem:16} jit {jit * 1e3:7.2f} ms", *(f" {name} {own / jit:.2f}" for name, own in times.items()))


if __name__ == "__main__":
    main()
