"""Time Tucker, PARAFAC2 and coupled models.

Both sides of a comparison run with their defaults, but the rival is timed only to the first iteration that is within
`_SAME_FIT` of the fit that tcomp ends with. tcomp's time to that fit runs from the call, so it includes planning,
packing and compiling.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from tables import print_header, print_row
from tensors import REAL, load

import tcomp
from tcomp.tensor.arrays import Array

_SAME_FIT, _RANK = 1e-4, 10
_RIVAL_SECONDS, _RIVAL_BYTES, _MOST_RIVAL_SLICES = 20, 12 << 30, 1000
_SLICES = (1000, 30, range(10, 40), 3), (1000, 50, range(10, 60), 5), (100_000, 20, range(4, 12), 4)


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def to_same_fit(seconds: float, model: Any) -> float:
    """From the time of a whole call, take that of the iterations after the goal."""
    return (
        seconds - model.history[-1].time + next(row.time for row in model.history if row.fit >= model.fit - _SAME_FIT)
    )


def in_a_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def ranks_for(tensor: Any) -> list[int]:
    return [min(length, _RANK) for length in tensor.shape]


def sparse_tucker(name: str, data: Path) -> tuple[float, float, float, float]:
    """Return the times to the goal and in all, the fit and the process's peak in GB."""
    tensor = load(name, data)
    seconds, model = timed(lambda: tcomp.tucker(tensor, ranks_for(tensor), seed=0))
    return (
        to_same_fit(seconds, model),
        seconds,
        model.fit,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    )


def pyttb_tucker(name: str, data: Path, goal: float) -> tuple[float, bool] | str:
    """Return the time and whether the goal was reached in it, or else why there is none."""
    import pyttb

    resource.setrlimit(resource.RLIMIT_DATA, (_RIVAL_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    tensor, start, total = load(name, data).to_pyttb(), "random", 0.0
    while total < _RIVAL_SECONDS:
        run = partial(pyttb.tucker_als, tensor, ranks_for(tensor), maxiters=1, init=start, printitn=0)
        try:
            seconds, (model, _, about) = timed(run)
        except MemoryError:
            return "out of memory"
        start, total = model.factor_matrices, total + seconds
        if about["fit"] >= goal:
            return total, True
    return total, False


def report_sparse_tucker(data: Path, names: list[str]) -> None:
    print_header("sparse Tucker", "fit", "whole call, s", "to that fit, s", "peak, GB", "pyttb, s", "ratio")
    for name in names:
        seconds, whole, fit, peak = in_a_new_process(sparse_tucker, name, data)
        rival = in_a_new_process(pyttb_tucker, name, data, fit - _SAME_FIT)
        print_row(
            name,
            f"{fit:.4f}",
            whole,
            seconds,
            peak,
            *((rival, None) if isinstance(rival, str) else _against(rival, seconds)),
        )


def _against(rival: tuple[float, bool], seconds: float) -> list[str]:
    return [f"{'' if rival[1] else 'over '}{figure:.3g}" for figure in (rival[0], rival[0] / seconds)]


def tensorly_seconds(run: Callable[..., Any], goal: float, most: int) -> tuple[float, bool]:
    """Find how many iterations the goal takes, and then time just those."""
    fits = 1 - np.array(run(n_iter_max=most, return_errors=True)[1])
    reached = np.flatnonzero(fits >= goal)
    return timed(partial(run, n_iter_max=reached[0] + 1 if len(reached) else most))[0], bool(len(reached))


def planted_tucker(shape: tuple[int, ...], noise: float) -> Array:
    rng = np.random.default_rng(0)
    core = rng.standard_normal([min(length, _RANK) for length in shape])
    array = tcomp.TuckerModel(core, [*map(rng.standard_normal, zip(shape, core.shape, strict=True))]).todense()
    return array + noise * array.std() * rng.standard_normal(shape)


def report_dense_tucker(dense: Path | None) -> None:
    from tensorly.decomposition import tucker

    arrays = {"x".join(map(str, shape)): planted_tucker(shape, 1) for shape in [(200,) * 3, (50,) * 4, (2000, 60, 30)]}
    arrays |= {"amino": np.load(dense / "amino.npy")} if dense else {}
    print_header("dense Tucker", "fit", "first call, s", "next, s", "TensorLy, s", "ratio to the first", "to the next")
    for name, array in arrays.items():
        (first, _), (seconds, model) = (timed(partial(tcomp.tucker, array, ranks_for(array), seed=0)) for _ in range(2))
        rival = tensorly_seconds(partial(tucker, array, ranks_for(array)), model.fit - _SAME_FIT, 10)
        print_row(name, f"{model.fit:.4f}", first, seconds, *_against(rival, first), _against(rival, seconds)[1])


def planted_slices(count: int, columns: int, heights: range, rank: int) -> list[Array]:
    rng = np.random.default_rng(0)
    B, C = np.eye(rank) + 0.4 * rng.standard_normal((rank, rank)), rng.random((columns, rank))
    turned = (np.linalg.qr(rng.standard_normal((height, rank)))[0] for height in rng.choice(heights, count))
    slices = [projection @ B * (0.1 + rng.random(rank)) @ C.T for projection in turned]
    level = 0.1 * np.vstack(slices).std()
    return [matrix + level * rng.standard_normal(matrix.shape) for matrix in slices]


def report_parafac2() -> None:
    from tensorly.decomposition import parafac2

    print_header(
        "PARAFAC2",
        "fit",
        "whole first call, s",
        "to that fit, s",
        "in the next call, s",
        "TensorLy, s",
        "ratio to the first",
        "to the next",
    )
    for count, columns, heights, rank in _SLICES:
        slices = planted_slices(count, columns, heights, rank)
        calls = [timed(partial(tcomp.parafac2, slices, rank, seed=0)) for _ in range(2)]
        (whole, model), (first, later) = calls[0], (to_same_fit(*call) for call in calls)
        rival: list[str | None] = [None] * 3
        if count <= _MOST_RIVAL_SLICES:
            found = tensorly_seconds(partial(parafac2, slices, rank, random_state=0), model.fit - _SAME_FIT, 50)
            rival = [*_against(found, first), _against(found, later)[1]]
        print_row(f"{count:,} slices, {columns} columns, rank {rank}", f"{model.fit:.4f}", whole, first, later, *rival)


def iteration(model: Any) -> float:
    return median(np.diff([row.time for row in model.history])[5:]) * 1e3


def report_coupled(data: Path, names: list[str]) -> None:
    """Each tensor is coupled, along its longest mode, with a sparse matrix of ten entries a row."""
    settings: Any = {"seed": 0, "max_iters": 20, "tol": 0, "init": "random", "dtype": "float64"}
    print_header("iteration at rank 16, ms", "tensor", "matrix", "coupled", "over their sum")
    ratios = []
    for name in names:
        tensor, rng = load(name, data), np.random.default_rng(0)
        length, letters = max(tensor.shape), "ijklm"[: tensor.ndim]
        cells = [np.arange(10 * length) // 10, rng.integers(1000, size=10 * length)]
        matrix = tcomp.SparseTensor(cells, rng.random(10 * length), (length, 1000))
        runs = [partial(tcomp.cp_als, tensor), partial(tcomp.cp_als, matrix)]
        runs.append(partial(tcomp.coupled, f"{letters},{letters[np.argmax(tensor.shape)]}z", [tensor, matrix]))
        *alone, together = np.min([[iteration(run(16, **settings)) for run in runs] for _ in range(2)], axis=0)
        ratios.append(together / sum(alone))
        print_row(name, *alone, together, ratios[-1])
    print_row("geometric mean", None, None, None, geometric_mean(ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["sparse-tucker", "dense-tucker", "parafac2", "coupled"])
    parser.add_argument("--dense", type=Path, help="a folder that holds amino.npy")
    parser.add_argument("--tensors", nargs="+", default=list(REAL))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    match arguments.part:
        case "sparse-tucker":
            report_sparse_tucker(arguments.data, arguments.tensors)
        case "dense-tucker":
            report_dense_tucker(arguments.dense)
        case "parafac2":
            report_parafac2()
        case "coupled":
            report_coupled(arguments.data, arguments.tensors)
