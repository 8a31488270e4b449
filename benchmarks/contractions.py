"""Time general contractions against SciPy, NumPy and pydata/sparse.

    python benchmarks/contractions.py DATA_DIR [--only SpMM SpGEMM ...] [--threads N] [--explain]

Every side is warm, holds its operands in its own format, and allocates its result. Results are compared first. The
sides then take turns, and times are medians. SciPy leaves a product's rows unsorted; tcomp sorts them.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sweeps import STEADY_RUNS, race, seconds
from tensors import load

import tcomp

COLUMNS = 32
MATRICES = {"wordnet": (0, 2), "baseball": (0, 1), "pydocs-trigram": (1, 2), "pydocs-cooc": (1, 2)}  # the modes kept
TENSORS = {"flights": (0, 1, 4), "baseball": (0, 2, 3)}
PEERS = {  # and the speed-up aimed at
    "SpMM": ("SciPy", 3),
    "SpMV": ("SciPy", 1.5),
    "SpGEMM": ("SciPy", 1.5),
    "add": ("SciPy", 1.5),
    "SDDMM": ("NumPy gather", 10),
    "TTV": ("sparse.einsum", 10),
    "TTM": ("sparse.einsum", 10),
    "MTTKRP": ("sparse.einsum", 10),
    "inner": ("sparse.einsum", 10),
}
_MOST_PRODUCTS = 4_000_000  # in one SpGEMM
_MOST_GATHERED = 500_000  # entries; the gather holds two rows for each
_EINSUM_COLUMNS = 8  # sparse.einsum stores every product before it sums them


class Contest(NamedTuple):
    kernel: str
    source: str
    operands: dict[str, Any]
    peer: Callable[[], Any]


def summed_to(tensor: tcomp.SparseTensor, modes: tuple[int, ...]) -> tcomp.SparseTensor:
    """The values are random, since counts could be stored narrower than the peers store them."""
    pattern = tcomp.SparseTensor(tensor.coords[list(modes)], tensor.values, [tensor.shape[mode] for mode in modes])
    return pattern.with_values(random(pattern.nnz))


def random(*shape: int) -> Any:
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape)


def leading_rows(matrix: Any, weights: Any, most: int) -> Any:
    """As many rows as keep the sum of their weights within `most`."""
    return matrix[: max(1, np.searchsorted(np.cumsum(weights), most))]


def matrix_contests(matrix: tcomp.SparseTensor) -> Iterator[Contest]:
    ours = tcomp.SparseTensor.from_sparse
    a, (rows, columns) = matrix.to_scipy(), matrix.shape
    x, wide, tall = random(columns), random(columns, COLUMNS), random(rows, COLUMNS)
    yield Contest("SpMM", "Y(i,r) = A(i,j) * X(j,r)", {"A": matrix, "X": wide}, lambda: a @ wide)
    yield Contest("SpMV", "Y(i) = A(i,j) * x(j)", {"A": matrix, "x": x}, lambda: a @ x)

    right = a.T.tocsr()
    left = leading_rows(a, a.sign() @ np.diff(right.indptr), _MOST_PRODUCTS)
    yield Contest("SpGEMM", "Y(i,j) = A(i,k) * B(k,j)", {"A": ours(left), "B": ours(right)}, lambda: left @ right)

    shifted = a[np.roll(np.arange(rows), 1)]
    yield Contest("add", "Y(i,j) = A(i,j) + B(i,j)", {"A": matrix, "B": ours(shifted)}, lambda: a + shifted)

    mask = leading_rows(a, np.diff(a.indptr), _MOST_GATHERED)
    sample, tall = ours(mask), tall[: mask.shape[0]]
    i, j = sample.coords
    yield Contest(
        "SDDMM",
        "Y(i,j) = A(i,j) * U(i,r) * V(j,r)",
        {"A": sample, "U": tall, "V": wide},
        lambda: mask.data * np.einsum("nr,nr->n", tall[i], wide[j]),
    )


def tensor_contests(tensor: tcomp.SparseTensor) -> Iterator[Contest]:
    import sparse

    def contest(kernel: str, subscripts: str, *others: Any) -> Contest:
        inputs, result = subscripts.split("->")
        operands = dict(zip("TBC", (tensor, *others), strict=False))
        factors = (f"{name}({','.join(own)})" for name, own in zip(operands, inputs.split(","), strict=True))
        theirs = [each.to_pydata() if isinstance(each, tcomp.SparseTensor) else each for each in operands.values()]
        source = f"Y({','.join(result)}) = {' * '.join(factors)}"
        return Contest(kernel, source, operands, lambda: sparse.einsum(subscripts, *theirs))

    _, second, third = (random(length, _EINSUM_COLUMNS) for length in tensor.shape)
    yield contest("TTV", "ijk,k->ij", random(tensor.shape[2]))
    yield contest("TTM", "ijk,kr->ijr", third)
    yield contest("MTTKRP", "ijk,jr,kr->ir", second, third)
    yield contest("inner", "ijk,ijk->", tensor[::-1])


def check(found: Any, wanted: Any) -> None:
    if hasattr(wanted, "todense") and not isinstance(found, tcomp.SparseTensor):
        wanted = wanted.todense()
    elif hasattr(wanted, "todense"):
        wanted = tcomp.SparseTensor.from_sparse(wanted)
        np.testing.assert_array_equal(found.coords, wanted.coords)
    np.testing.assert_allclose(*(getattr(each, "values", each) for each in (found, wanted)), rtol=1e-10)


def tiny_einsum_seconds(threads: int | None) -> float:
    dense = np.array([[2.0, 7, 0], [0, 0, 3], [5, 0, 4]])
    matrix, x = tcomp.SparseTensor.from_dense(dense), random(3)
    check(tcomp.einsum("ij,j->i", matrix, x, threads=threads), dense @ x)
    return seconds(lambda: tcomp.einsum("ij,j->i", matrix, x, threads=threads))


def contests(data: Path, kernels: list[str]) -> Iterator[tuple[str, Contest]]:
    read = cache(lambda name: load(name, data))
    peers = {PEERS[kernel][0] for kernel in kernels}
    if peers - {"sparse.einsum"}:
        for name, pair in MATRICES.items():
            yield from ((name, contest) for contest in matrix_contests(summed_to(read(name), pair)))
    if "sparse.einsum" in peers and find_spec("sparse"):
        for name, triple in TENSORS.items():
            yield from ((name, contest) for contest in tensor_contests(summed_to(read(name), triple)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS), metavar="KERNEL")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--explain", action="store_true", help="print each plan")
    arguments = parser.parse_args()

    print("| kernel | data | nonzeros | peer | peer, ms | tcomp, ms | speed-up |\n|---|---|--:|---|--:|--:|--:|")
    ratios = defaultdict(list)
    for name, (kernel, source, operands, peer) in contests(arguments.data, arguments.only):
        if kernel not in arguments.only:
            continue
        program = tcomp.compile(source, operands, threads=arguments.threads, runs=STEADY_RUNS)
        check(program()["Y"], peer())
        theirs, ours = race({"peer": peer, "tcomp": program}, rounds=3, budget=0.02).values()
        ratios[kernel].append(theirs / ours)
        cells = [kernel, name, f"{next(iter(operands.values())).nnz:,}", PEERS[kernel][0]]
        print(f"| {' | '.join(cells)} | {1e3 * theirs:.2f} | {1e3 * ours:.2f} | {theirs / ours:.1f} |", flush=True)
        if arguments.explain:
            print(program.explain())

    print("\n| kernel | target | geometric mean | worst |\n|---|--:|--:|--:|")
    for kernel in arguments.only:
        found = ratios[kernel]
        cells = f"{geometric_mean(found):.1f} | {min(found):.1f}" if found else "skipped | no pydata/sparse"
        print(f"| {kernel} | {PEERS[kernel][1]} | {cells} |")
    print(f"\nA repeated einsum on a 3 x 3 matrix takes {1e6 * tiny_einsum_seconds(arguments.threads):.0f} µs.")


if __name__ == "__main__":
    main()
