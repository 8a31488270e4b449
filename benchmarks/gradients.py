"""Time a forward and backward pass against plain PyTorch, and a gradient against its forward program.

    python benchmarks/gradients.py DATA_DIR [--only SpMM ...] [--matrices wordnet ...] [--against torch|forward]

Each side is warm, and is given the cotangent of its result. PyTorch's time is the best of several ways to write the
operation. Memory is how far two passes raise the process's peak, tcomp's packing included, and needs Linux.
"""

import argparse
import ctypes
import gc
import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from contractions import COLUMNS, MATRICES, random, summed_to
from sweeps import race
from tables import print_header, print_row
from tensors import load

import tcomp
import tcomp.torch
from tcomp.frameworks import formula, indexing

ATTENTION = """
    S(i,j) = stored(A(i,j)) * Q(i,r) * K(j,r)
    m(i)   = amax(j in S(i,j), S(i,j))
    E(i,j) = stored(S(i,j)) * exp(S(i,j) - m(i))
    P(i,j) = E(i,j) / sum(k, E(i,k))
    Y(i,r) = P(i,j) * V(j,r)
"""


class Operands(NamedTuple):
    A: Any  # in CSR
    Q: Any
    K: Any
    V: Any
    rows: Any  # This and the rest are the matrix again, as a list of edges.
    columns: Any
    weights: Any


def gathered_sum(at: Operands, weights: Any) -> Any:
    return torch.zeros_like(at.Q).index_add(0, at.rows, weights[:, None] * at.V.index_select(0, at.columns))


def gathered_scores(at: Operands) -> Any:
    return (at.Q.index_select(0, at.rows) * at.K.index_select(0, at.columns)).sum(1)


def sampled_scores(at: Operands) -> Any:
    return torch.sparse.sampled_addmm(at.A.detach(), at.Q, at.K.T, beta=0).values()


def bagged_sum(at: Operands, weights: Any) -> Any:
    starts = at.A.crow_indices()[:-1]
    return torch.nn.functional.embedding_bag(at.columns, at.V, starts, mode="sum", per_sample_weights=weights)


def softmax(at: Operands, scores: Any) -> Any:
    zeros = torch.zeros(len(at.Q))
    largest = zeros.scatter_reduce(0, at.rows, scores.detach(), "amax", include_self=False)
    powers = (scores - largest.index_select(0, at.rows)).exp()
    return powers / zeros.index_add(0, at.rows, powers).index_select(0, at.rows)


def sparse_attention(at: Operands) -> Any:
    scores = torch.sparse_coo_tensor(
        torch.stack([at.rows, at.columns]), sampled_scores(at), at.A.shape, is_coalesced=True
    )
    return torch.sparse.mm(torch.sparse.softmax(scores, 1).to_sparse_csr(), at.V, "sum")


class Operation(NamedTuple):
    source: str
    varied: str  # the names of the operands that get gradients
    rivals: dict[str, Callable[[Operands], Any]]


OPERATIONS = {
    "SpMM": Operation(
        "Y(i,r) = A(i,j) * V(j,r)",
        "AV",
        {
            "sparse.mm": lambda at: torch.sparse.mm(at.A, at.V),
            "sparse.mm, reduce": lambda at: torch.sparse.mm(at.A, at.V, "sum"),
            "embedding_bag": lambda at: bagged_sum(at, at.weights),
            "gather": lambda at: gathered_sum(at, at.weights),
        },
    ),
    "SDDMM": Operation(
        "Y(i,j) = stored(A(i,j)) * Q(i,r) * K(j,r)", "QK", {"sampled_addmm": sampled_scores, "gather": gathered_scores}
    ),
    "attention": Operation(
        ATTENTION,
        "QKV",
        {
            "embedding_bag": lambda at: bagged_sum(at, softmax(at, sampled_scores(at))),
            "sparse.softmax": sparse_attention,
            "gather": lambda at: gathered_sum(at, softmax(at, gathered_scores(at))),
        },
    ),
}


def dense_operands(matrix: tcomp.SparseTensor) -> dict[str, Any]:
    rows, columns = matrix.shape
    arrays = random(rows, COLUMNS) / 4, random(columns, COLUMNS), random(columns, COLUMNS)[::-1]
    return {name: array.astype("float32") for name, array in zip("QKV", arrays, strict=True)}


def torch_operands(matrix: tcomp.SparseTensor, varied: str) -> Operands:
    coords, weights = torch.tensor(matrix.coords), torch.tensor(matrix.values)
    tensors = {"A": torch.sparse_coo_tensor(coords, weights, matrix.shape).to_sparse_csr()}
    tensors |= {name: torch.tensor(array) for name, array in dense_operands(matrix).items()}
    leaves = (tensor.requires_grad_(name in varied) for name, tensor in tensors.items())
    return Operands(*leaves, *coords, weights.requires_grad_("A" in varied))


def compiled(source: str, at: Operands) -> Any:
    result = tcomp.torch.evaluate(source, at._asdict())
    return result if result.layout == torch.strided else result.values()


def both_passes(function: Callable[[Operands], Any], at: Operands, cotangent: Any) -> list[Any]:
    result = function(at)
    found = torch.autograd.grad(result, [each for each in at if each.requires_grad], cotangent, allow_unused=True)
    return [result.detach(), *(each for each in found if each is not None)]


def by_size(tensors: list[Any]) -> list[Any]:
    """The gradient of the weights and that of the matrix are the same numbers, in different places and forms."""
    return sorted((each if each.layout == torch.strided else each.values() for each in tensors), key=torch.numel)


def peak_megabytes(run: Callable[[], object]) -> float:
    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    indexing._recent.clear()
    formula._large_frames.cache_clear()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    run()
    run()
    return (peak() - before) / 1024


def against_torch(operation: Operation, matrix: tcomp.SparseTensor) -> list[Any]:
    at, functions = torch_operands(matrix, operation.varied), {"tcomp": partial(compiled, operation.source)}
    cotangent = torch.rand_like(functions["tcomp"](at))
    sides = {name: partial(both_passes, each, at, cotangent) for name, each in (functions | operation.rivals).items()}
    ours, trials = by_size(sides["tcomp"]()), {}
    for name in operation.rivals:
        start, theirs = time.perf_counter(), sides[name]()
        trials[name] = time.perf_counter() - start
        for found, wanted in zip(ours, by_size(theirs), strict=True):
            assert torch.dist(found, wanted) <= 1e-3 * wanted.norm(), name
    hopeful = [name for name in trials if trials[name] < 1.5 * min(trials.values())]
    times = race({name: sides[name] for name in ("tcomp", *hopeful)}, rounds=1, budget=0.3)
    best = min(hopeful, key=times.__getitem__)
    speed = 1e3 * times[best], 1e3 * times["tcomp"], times[best] / times["tcomp"]
    return [best, *speed, peak_megabytes(sides[best]), peak_megabytes(sides["tcomp"])]


def against_forward(operation: Operation, matrix: tcomp.SparseTensor) -> list[Any]:
    """The scalar is the sum of the result's squares."""
    result = operation.source.strip().splitlines()[-1].partition("=")[0].strip()
    source, operands = f"{operation.source}\nloss = {result} * {result}", {"A": matrix, **dense_operands(matrix)}
    forward = tcomp.compile(source, operands, outputs=["loss"])
    sides = {"forward": forward, "gradient": forward.grad("loss", list(operation.varied))}
    np.testing.assert_allclose(*([side() for _ in range(3)][-1]["loss"] for side in sides.values()), rtol=1e-4)
    alone, both = race(sides, rounds=5, budget=0.02).values()
    return [1e3 * alone, 1e3 * both, both / alone]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--only", nargs="+", choices=OPERATIONS, default=list(OPERATIONS), metavar="OPERATION")
    parser.add_argument("--matrices", nargs="+", choices=MATRICES, default=list(MATRICES), metavar="MATRIX")
    parser.add_argument("--against", choices=["torch", "forward"], default="torch")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")

    if arguments.against == "torch":
        print_header("operation", "matrix", "best PyTorch", "its ms", "tcomp, ms", "ratio", "its MB", "tcomp, MB")
    else:
        print_header("operation", "matrix", "forward, ms", "gradient, ms", "cost")
    contest = against_torch if arguments.against == "torch" else against_forward
    for name in arguments.matrices:
        matrix = summed_to(load(name, arguments.data), MATRICES[name]).astype("float32")
        for operation in arguments.only:
            print_row(operation, name, *contest(OPERATIONS[operation], matrix))


if __name__ == "__main__":
    main()
