"""Time what surrounds a kernel: a stream of SciPy matrices of changing size, a repeated small call, and a row slice.

Each matrix of a stream has its own shape and count of nonzeros, and is used once in a pass. The first pass plans and
compiles, with no cache on disk. Every later pass takes new matrices, and the times are medians over those passes.
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import matmul
from statistics import median
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sweeps import race
from tables import print_header, print_row

import tcomp

_ROW_LENGTH = 16  # entries, on average
_PASSES = 5
_ROWS_A_PASS = 400_000
_PRODUCTS = {"SpMV": ("ij,j->i", ()), "SpMM, 32 columns": ("ij,jr->ir", (32,))}


def random_matrix(rng: np.random.Generator, rows: int, columns: int) -> Any:
    starts = np.append(0, rng.poisson(_ROW_LENGTH, rows).cumsum()).astype(np.int32)
    matrix = csr_array((rng.random(starts[-1]), rng.integers(columns, size=starts[-1], dtype=np.int32), starts))
    matrix.resize(rows, columns)
    matrix.sum_duplicates()
    return matrix


def seconds_each(product: Callable[..., Any], pairs: Sequence[tuple[Any, Any]]) -> float:
    start = time.perf_counter()
    for pair in pairs:
        product(*pair)
    return (time.perf_counter() - start) / len(pairs)


def stream(rng: np.random.Generator, name: str, length: int) -> None:
    subscripts, block = _PRODUCTS[name]
    ours, times = partial(tcomp.einsum, subscripts), []
    for _ in range(1 + _PASSES):
        shapes = rng.integers(length * 3 // 4, length * 5 // 4, (min(_ROWS_A_PASS // length, 100), 2))
        pairs = [(random_matrix(rng, rows, columns), rng.random((columns, *block))) for rows, columns in shapes]
        times.append((seconds_each(matmul, pairs), seconds_each(ours, pairs)))
        np.testing.assert_allclose(ours(*pairs[0]), matmul(*pairs[0]))
    theirs, later = map(median, zip(*times[1:], strict=True))
    print_row(f"{name}, about {length:,} rows", 1e6 * theirs, 1e6 * later, theirs / later, 1e6 * times[0][1])


def compare(name: str, theirs: Callable[[], object], ours: Callable[[], object]) -> None:
    times = race({"theirs": theirs, "ours": ours})
    print_row(name, 1e6 * times["theirs"], 1e6 * times["ours"], times["theirs"] / times["ours"], None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000, 10_000, 100_000], help="of a stream's matrices")
    lengths, rng = parser.parse_args().rows, np.random.default_rng(0)
    os.environ["TCOMP_NO_CACHE"] = "1"
    print_header("call", "SciPy, µs", "tcomp, µs", "ratio", "tcomp's first pass, µs")
    for name in _PRODUCTS:
        for length in lengths:
            stream(rng, name, length)
    small, x = csr_array(np.tri(3)), np.ones(3)
    kept = tcomp.SparseTensor.from_sparse(small)
    compare("SpMV of a 3 by 3 `SparseTensor`, repeated", lambda: small @ x, lambda: tcomp.einsum("ij,j->i", kept, x))
    matrix = random_matrix(rng, 100_000, 100_000)
    tensor = tcomp.SparseTensor.from_sparse(matrix)
    compare("`T[5]`, of 100,000 rows", lambda: matrix[5:6], lambda: tensor[5])


if __name__ == "__main__":
    main()
