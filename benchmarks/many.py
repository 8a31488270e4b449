"""Time `cp_many` against CP-CALS, and against loops over TensorLy's `parafac` and over `cp_als`.

Every side fits ranks 1 to 10, with ten starts each, for exactly 50 iterations of plain ALS. Kernels are warm.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from peers import time_cals
from tables import print_header, print_row
from tensors import load
from threadpoolctl import threadpool_limits

import tcomp

RANKS, STARTS, ITERATIONS = range(1, 11), 10, 50
PLAIN: dict[str, Any] = {"max_iters": ITERATIONS, "tol": 0, "accelerate": False, "init": "random"}
TENSORS = ("amino", "cube", "flights", "baseball")


def timed(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def together(tensor: Any, threads: int) -> Sequence[tcomp.CPModel]:
    return tcomp.cp_many(tensor, RANKS, STARTS, seed=0, threads=threads, **PLAIN)


def one_by_one(tensor: Any, threads: int, starts: int = STARTS) -> None:
    runs = STARTS * ITERATIONS  # so that the planner knows what its packed copies will serve
    for rank in RANKS:
        for seed in range(starts):
            tcomp.cp_als(tensor, rank, seed=seed, threads=threads, runs=runs, **PLAIN)


def with_tensorly(tensor: Any, threads: int) -> None:
    from tensorly.decomposition import parafac

    with threadpool_limits(threads):
        for rank in RANKS:
            for seed in range(STARTS):
                parafac(tensor, rank, n_iter_max=ITERATIONS, init="random", tol=0, random_state=seed)


def rivals(name: str, tensor: Any, cals: Path | None, threads: int) -> dict[str, Callable[[], float]]:
    if isinstance(tensor, tcomp.SparseTensor):
        one_by_one(tensor, threads, starts=1)
        return {"a loop over `cp_als`": partial(timed, partial(one_by_one, tensor, threads))}
    found: dict[str, Callable[[], float]] = {}
    if cals:
        found["CP-CALS"] = partial(time_cals, cals, tensor.shape, threads)
    if name == "amino" and find_spec("tensorly"):
        found["a loop over TensorLy's `parafac`"] = partial(timed, partial(with_tensorly, tensor, threads))
    return found


def tensor_named(name: str, arguments: argparse.Namespace) -> Any:
    if name == "cube":
        return np.random.default_rng(0).random((200, 200, 200))
    return np.load(arguments.amino) if name == "amino" else load(name, arguments.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("amino", type=Path, help="the .npy file of the amino acid fluorescence tensor")
    parser.add_argument("--cals", type=Path, metavar="PROGRAM")
    parser.add_argument("--tensors", nargs="+", default=TENSORS, choices=TENSORS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.cals:
        print("Skipped, for want of a program: CP-CALS")

    print_header("100 models", "rival", "rival, s", "`cp_many`, s", "ratio")
    for name in arguments.tensors:
        tensor, threads = tensor_named(name, arguments), arguments.threads
        last = together(tensor, threads)[-1]
        alone = tcomp.cp_als(tensor, last.rank, seed=last.seed, threads=threads, **PLAIN)
        np.testing.assert_allclose(last.fit, alone.fit, atol=1e-7)
        sides = {"ours": partial(timed, partial(together, tensor, threads))}
        sides |= rivals(name, tensor, arguments.cals, threads)
        rounds = [{side: run() for side, run in sides.items()} for _ in range(arguments.rounds)]
        times = {side: median(row[side] for row in rounds) for side in sides}
        ours = times.pop("ours")
        for rival, theirs in (times or {"skipped": None}).items():
            print_row(name, rival, theirs, ours, theirs and theirs / ours)


if __name__ == "__main__":
    main()
