"""Time min-plus and Boolean products against SuiteSparse:GraphBLAS, which needs the package python-graphblas.

Both sides are warm and allocate their results, which are compared first. GraphBLAS is given the better of its two
orientations for a vector, and finishes its work inside the timing.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from contractions import MATRICES, leading_rows, random, summed_to
from sweeps import STEADY_RUNS, seconds
from tables import print_header, print_row
from tensors import load

import tcomp

_MOST_PRODUCTS = 4_000_000  # in a product of two matrices
_PAUSE = 0.1  # seconds. Idle threads spin for a while, and would slow the other side.


class Contest(NamedTuple):
    name: str
    source: str
    operands: dict[str, Any]
    peers: list[Callable[[], Any]]


def contests(matrix: tcomp.SparseTensor) -> Iterator[Contest]:
    import graphblas

    def finished(semiring: Any, left: Any, right: Any) -> Callable[[], Any]:
        return lambda: semiring(left @ right).new().wait()

    a = matrix.to_scipy()
    few = leading_rows(a, a.sign() @ np.diff(a.T.tocsr().indptr), _MOST_PRODUCTS)
    semirings = {
        "min-plus": (graphblas.semiring.min_plus, "float64", "float64", "amin({}, {} + {})"),
        "Boolean": (graphblas.semiring.lor_land, "bool", "uint8", "amax({}, {} * {})"),
    }
    for name, (semiring, their_type, our_type, form) in semirings.items():
        ours = [tcomp.SparseTensor.from_sparse(each.astype(their_type)).astype(our_type) for each in (a, few, a.T)]
        whole, left, right = (graphblas.io.from_scipy_sparse(each.tocsr().astype(their_type)) for each in (a, few, a.T))
        x = random(a.shape[1]) if name == "min-plus" else random(a.shape[1]) > 1.4
        vector = graphblas.Vector.from_dense(x)
        source = f"Y(i) = {form.format('j in A(i,j)', 'A(i,j)', 'x(j)')}"
        peers = [finished(semiring, whole, vector), finished(semiring, vector, right)]
        yield Contest(f"{name}, by a vector", source, {"A": ours[0], "x": x.astype(our_type)}, peers)
        source = f"Y(i,j) = {form.format('k in A(i,k) * B(k,j)', 'A(i,k)', 'B(k,j)')}"
        yield Contest(f"{name}, by a matrix", source, {"A": ours[1], "B": ours[2]}, [finished(semiring, left, right)])


def check(found: Any, wanted: Any) -> None:
    *coords, values = wanted.to_coo()
    if isinstance(found, tcomp.SparseTensor):
        np.testing.assert_array_equal(found.coords, coords)
    np.testing.assert_array_equal(found.values if isinstance(found, tcomp.SparseTensor) else found[coords[0]], values)


def rested(run: Callable[[], object]) -> float:
    time.sleep(_PAUSE)
    return seconds(run, 0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--explain", action="store_true", help="print each plan")
    arguments = parser.parse_args()
    print_header("product", "matrix", "GraphBLAS, ms", "tcomp, ms", "ratio")
    ratios = defaultdict(list)
    for tensor, modes in MATRICES.items():
        for name, source, operands, peers in contests(summed_to(load(tensor, arguments.data), modes)):
            program = tcomp.compile(source, operands, runs=STEADY_RUNS)
            check(program()["Y"], peers[0]())
            rounds = [[*map(rested, (program, *peers))] for _ in range(3)]
            ours, *theirs = map(median, zip(*rounds, strict=True))
            ratios[name].append(min(theirs) / ours)
            print_row(name, tensor, 1e3 * min(theirs), 1e3 * ours, ratios[name][-1])
            if arguments.explain:
                print(program.explain())
    print_header("GraphBLAS / tcomp", "geometric mean", "worst")
    for name, found in ratios.items():
        print_row(name, geometric_mean(found), min(found))


if __name__ == "__main__":
    main()
