"""Time general contractions against MKL, GraphBLAS, SciPy, NumPy and pydata/sparse.

    python benchmarks/contractions.py DATA_DIR [--only SpMM SpGEMM ...] [--threads N] [--rounds N] [--explain]

MKL is reached through sparse_dot_mkl, which has no addition, and GraphBLAS through python-graphblas. A peer that is not
installed is skipped. Every side is warm, holds its operands in its own format, and allocates its result. Results are
compared first. The sides then take turns, with a pause between them, and times are medians. SciPy and MKL leave a
product's rows unsorted; tcomp sorts them.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import tril
from sweeps import STEADY_RUNS, seconds
from tables import print_header, print_row
from tensors import load

import tcomp

COLUMNS = 32
MATRICES = {"wordnet": (0, 2), "baseball": (0, 1), "pydocs-trigram": (1, 2), "pydocs-cooc": (1, 2)}  # the modes kept
TENSORS = {"flights": (0, 1, 4), "baseball": (0, 2, 3)}
MATRIX_KERNELS = ("SpMV", "SpMM", "SpGEMM", "add", "masked")
TENSOR_KERNELS = ("TTV", "TTM", "MTTKRP", "inner")
KERNELS = (*MATRIX_KERNELS, "SDDMM", *TENSOR_KERNELS)
_OPTIONAL = {"MKL": "sparse_dot_mkl", "GraphBLAS": "graphblas", "sparse.einsum": "sparse"}  # and their modules
_MOST_PRODUCTS = 4_000_000  # in one SpGEMM
_MOST_UNMASKED = 40_000_000  # products in L @ L.T, which SciPy forms whole
_MOST_GATHERED = 500_000  # entries; the gather holds two rows for each
_EINSUM_COLUMNS = 8  # sparse.einsum stores every product before it sums them
_OUTCLASSED = 5  # A peer whose warm run is this much slower than another's is not timed again.
_PAUSE = 0.25  # seconds. MKL's idle threads spin for 0.2, and would slow the next side.

Run = Callable[[], Any]


class Contest(NamedTuple):
    kernel: str
    source: str
    operands: dict[str, Any]
    peers: dict[str, Run]


def summed_to(tensor: tcomp.SparseTensor, modes: tuple[int, ...]) -> tcomp.SparseTensor:
    """The values are random, since counts could be stored narrower than the peers store them."""
    pattern = tcomp.SparseTensor(tensor.coords[list(modes)], tensor.values, [tensor.shape[mode] for mode in modes])
    return pattern.with_values(random(pattern.nnz))


def random(*shape: int) -> Any:
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape)


def leading_rows(matrix: Any, weights: Any, most: int) -> Any:
    """As many rows as keep the sum of their weights within `most`."""
    return matrix[: max(1, np.searchsorted(np.cumsum(weights), most))]


def lower_triangle(matrix: Any) -> Any:
    """The largest leading square, halving its side, whose strict lower triangle SciPy can multiply by its transpose."""
    side = min(matrix.shape)
    while np.square((lower := tril(matrix[:side, :side], -1, "csr")).sign().sum(axis=0)).sum() > _MOST_UNMASKED:
        side //= 2
    return lower


def is_installed(peer: str) -> bool:
    return find_spec(_OPTIONAL[peer]) is not None


def in_graphblas(compute: Callable[..., Any], *operands: Any, name: str = "GraphBLAS") -> dict[str, Run]:
    if not is_installed("GraphBLAS"):
        return {}
    import graphblas

    def converted(operand: Any) -> Any:
        if not isinstance(operand, np.ndarray):
            return graphblas.io.from_scipy_sparse(operand)
        return (graphblas.Vector if operand.ndim == 1 else graphblas.Matrix).from_dense(operand)

    theirs = list(map(converted, operands))
    return {name: lambda: compute(*theirs).new().wait()}  # Without the wait, some of the work would be left pending.


def products(left: Any, right: Any) -> dict[str, Run]:
    peers = {"SciPy": lambda: left @ right} | in_graphblas(lambda left, right: left @ right, left, right)
    if is_installed("MKL"):
        from sparse_dot_mkl import dot_product_mkl

        peers["MKL"] = partial(dot_product_mkl, left, right)
    return peers


def masked_products(lower: Any) -> dict[str, Run]:
    """GraphBLAS takes dot products if it is given the transpose as a view, and adds up rows if it is given a copy."""

    def masked(left: Any, right: Any) -> Any:
        return (left @ right).new(mask=left.S).ewise_mult(left)

    upper = lower.T.tocsr()
    return {
        "SciPy": lambda: lower * (lower @ upper),
        **in_graphblas(lambda left: masked(left, left.T), lower),
        **in_graphblas(masked, lower, upper, name="GraphBLAS by rows"),
    }


def matrix_contests(matrix: tcomp.SparseTensor) -> Iterator[Contest]:
    ours = tcomp.SparseTensor.from_sparse
    a, (rows, columns) = matrix.to_scipy(), matrix.shape
    x, wide, tall = random(columns), random(columns, COLUMNS), random(rows, COLUMNS)
    yield Contest("SpMV", "Y(i) = A(i,j) * x(j)", {"A": matrix, "x": x}, products(a, x))
    yield Contest("SpMM", "Y(i,r) = A(i,j) * X(j,r)", {"A": matrix, "X": wide}, products(a, wide))

    right = a.T.tocsr()
    left = leading_rows(a, a.sign() @ np.diff(right.indptr), _MOST_PRODUCTS)
    yield Contest("SpGEMM", "Y(i,j) = A(i,k) * B(k,j)", {"A": ours(left), "B": ours(right)}, products(left, right))

    shifted = a[np.roll(np.arange(rows), 1)]
    sums = {"SciPy": lambda: a + shifted} | in_graphblas(lambda left, right: left.ewise_add(right), a, shifted)
    yield Contest("add", "Y(i,j) = A(i,j) + B(i,j)", {"A": matrix, "B": ours(shifted)}, sums)

    lower = lower_triangle(a)
    yield Contest("masked", "Y(i,j) = L(i,j) * L(i,k) * L(j,k)", {"L": ours(lower)}, masked_products(lower))

    mask = leading_rows(a, np.diff(a.indptr), _MOST_GATHERED)
    sample, tall = ours(mask), tall[: mask.shape[0]]
    i, j = sample.coords
    yield Contest(
        "SDDMM",
        "Y(i,j) = A(i,j) * U(i,r) * V(j,r)",
        {"A": sample, "U": tall, "V": wide},
        {"NumPy gather": lambda: mask.data * np.einsum("nr,nr->n", tall[i], wide[j])},
    )


def tensor_contests(tensor: tcomp.SparseTensor) -> Iterator[Contest]:
    import sparse

    def contest(kernel: str, subscripts: str, *others: Any) -> Contest:
        inputs, result = subscripts.split("->")
        operands = dict(zip("TBC", (tensor, *others), strict=False))
        factors = (f"{name}({','.join(own)})" for name, own in zip(operands, inputs.split(","), strict=True))
        theirs = [each.to_pydata() if isinstance(each, tcomp.SparseTensor) else each for each in operands.values()]
        source = f"Y({','.join(result)}) = {' * '.join(factors)}"
        return Contest(kernel, source, operands, {"sparse.einsum": lambda: sparse.einsum(subscripts, *theirs)})

    _, second, third = (random(length, _EINSUM_COLUMNS) for length in tensor.shape)
    yield contest("TTV", "ijk,k->ij", random(tensor.shape[2]))
    yield contest("TTM", "ijk,kr->ijr", third)
    yield contest("MTTKRP", "ijk,jr,kr->ir", second, third)
    yield contest("inner", "ijk,ijk->", tensor[::-1])


def check(found: Any, wanted: Any) -> None:
    if type(wanted).__module__.startswith("graphblas"):
        import graphblas

        is_sparse = isinstance(found, tcomp.SparseTensor)
        wanted = graphblas.io.to_scipy_sparse(wanted) if is_sparse else wanted.to_dense(fill_value=0)
    if hasattr(wanted, "todense") and not isinstance(found, tcomp.SparseTensor):
        wanted = wanted.todense()
    elif hasattr(wanted, "todense"):
        wanted = tcomp.SparseTensor.from_sparse(wanted)
        np.testing.assert_array_equal(found.coords, wanted.coords)
    np.testing.assert_allclose(*(getattr(each, "values", each) for each in (found, wanted)), rtol=1e-10)


def contenders(found: Any, peers: Mapping[str, Run]) -> dict[str, Run]:
    """Check our result against each peer's, and return the peers that have a chance of being the fastest."""
    times = {}
    for name, peer in peers.items():
        check(found, peer())
        started = time.perf_counter()
        peer()
        times[name] = time.perf_counter() - started
    return {name: peer for name, peer in peers.items() if times[name] < _OUTCLASSED * min(times.values())}


def in_turns(sides: Mapping[str, Run], rounds: int) -> dict[str, float]:
    def timed(run: Run) -> float:
        time.sleep(_PAUSE)
        return seconds(run, 0.03)

    table = [{name: timed(run) for name, run in sides.items()} for _ in range(rounds)]
    return {name: median(row[name] for row in table) for name in sides}


def tiny_einsum_seconds(threads: int | None) -> float:
    dense = np.array([[2.0, 7, 0], [0, 0, 3], [5, 0, 4]])
    matrix, x = tcomp.SparseTensor.from_dense(dense), random(3)
    check(tcomp.einsum("ij,j->i", matrix, x, threads=threads), dense @ x)
    return seconds(lambda: tcomp.einsum("ij,j->i", matrix, x, threads=threads))


def contests(data: Path, kernels: list[str]) -> Iterator[tuple[str, Contest]]:
    read = cache(lambda name: load(name, data))
    if set(kernels) - set(TENSOR_KERNELS):
        for name, pair in MATRICES.items():
            yield from ((name, contest) for contest in matrix_contests(summed_to(read(name), pair)))
    if set(kernels) & set(TENSOR_KERNELS) and is_installed("sparse.einsum"):
        for name, triple in TENSORS.items():
            yield from ((name, contest) for contest in tensor_contests(summed_to(read(name), triple)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tcomp or .tns files")
    parser.add_argument("--only", nargs="+", choices=KERNELS, default=KERNELS, metavar="KERNEL")
    parser.add_argument("--threads", type=int, help="tcomp's; the peers read OMP_NUM_THREADS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--explain", action="store_true", help="print each plan")
    arguments = parser.parse_args()

    if skipped := [peer for peer in _OPTIONAL if not is_installed(peer)]:
        print(f"Skipped, as not installed: {', '.join(skipped)}.")
    print_header("kernel", "data", "nonzeros", "fastest peer", "peer, ms", "tcomp, ms", "speed-up")
    ratios = defaultdict(list)
    for name, (kernel, source, operands, peers) in contests(arguments.data, arguments.only):
        if kernel not in arguments.only:
            continue
        program = tcomp.compile(source, operands, threads=arguments.threads, runs=STEADY_RUNS)
        times = in_turns({**contenders(program()["Y"], peers), "tcomp": program}, arguments.rounds)
        ours, peer = times.pop("tcomp"), min(times, key=times.__getitem__)
        ratios[kernel].append(times[peer] / ours)
        count = f"{next(iter(operands.values())).nnz:,}"
        print_row(kernel, name, count, peer, 1e3 * times[peer], 1e3 * ours, ratios[kernel][-1])
        if arguments.explain:
            print(program.explain())

    if set(MATRIX_KERNELS) <= ratios.keys():
        ratios["the five matrix kernels"] = [ratio for kernel in MATRIX_KERNELS for ratio in ratios[kernel]]
    print_header("kernel", "geometric mean", "worst")
    for kernel, found in ratios.items():
        print_row(kernel, geometric_mean(found), min(found))
    print(f"\nA repeated einsum on a 3 x 3 matrix takes {1e6 * tiny_einsum_seconds(arguments.threads):.0f} µs.")


if __name__ == "__main__":
    main()
