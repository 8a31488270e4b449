"""Time constrained fits against TensorLy and against free fits, and measure how well ratings are predicted.

- "ratings": a tenth of a table with the columns userId, movieId and rating is held out, for each of three seeds.
- "tensorly": whole warm calls, against the time that `constrained_parafac` takes to the same loss, less 0.1%.
- "sparse": the median iteration with one constraint on every mode, over that of plain ALS.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from tables import print_header, print_row
from tensors import REAL, load

import tcomp
from tcomp.tensor.arrays import Array

_RIVAL_ITERATIONS, _RIVAL_SECONDS = 300, 3
_SAME_LOSS = 1e-3


def timed(fit: Callable[[], tcomp.CPModel]) -> tuple[float, tcomp.CPModel]:
    start = time.perf_counter()
    model = fit()
    return time.perf_counter() - start, model


def report_ratings(file: Path) -> None:
    table = tcomp.from_table(file, modes=["userId", "movieId"], value="rating")
    print_header("ratings", "ridge", "RMSE", "the mean's RMSE", "with reg='auto', s", "with that ridge given, s")
    for rank in (2, 8):
        rows = []
        for seed in range(3):
            held = np.random.default_rng(seed).random(table.nnz) < 0.1
            training = tcomp.SparseTensor(table.coords[:, ~held], table.values[~held], table.shape)
            fit = partial(tcomp.cp_als, training, rank, seed=seed, absent="missing", bias=True)
            fit(reg=1.0, max_iters=1)
            choosing, model = timed(partial(fit, reg="auto"))
            guesses = model.predict(table.coords[:, held]), training.values.mean()
            errors = (np.sqrt(np.mean((guess - table.values[held]) ** 2)) for guess in guesses)
            rows.append((model.reg, *errors, choosing, timed(partial(fit, reg=model.reg))[0]))
        ridge, error, baseline, *times = np.mean(rows, axis=0)
        print_row(f"rank {rank}", f"{ridge:.3f}", f"{error:.4f}", f"{baseline:.4f}", *times)


def tensorly_seconds(tensor: Array, rank: int, goal: float, seed: int, **settings: Any) -> tuple[float, bool]:
    """Return the time to the first iteration with this relative error, and whether it got there in the time allowed."""
    from tensorly.decomposition import constrained_parafac

    start = time.perf_counter()
    run = partial(constrained_parafac, tensor, rank, init="random", random_state=seed, return_errors=True, **settings)
    run(n_iter_max=1)
    count = max(2, min(int(_RIVAL_SECONDS / (time.perf_counter() - start)), _RIVAL_ITERATIONS))
    start = time.perf_counter()
    _, errors = run(n_iter_max=count, tol_outer=1e-300)
    each, reached = (time.perf_counter() - start) / len(errors), np.flatnonzero(np.array(errors) <= goal)
    return each * (reached[0] + 1 if len(reached) else len(errors)), bool(len(reached))


def report_tensorly(file: Path) -> None:
    tensor, rank, ratios = np.load(file), 3, []
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "non-negative": ("nonneg", {"non_negative": True}),
        "unimodal spectra": (
            {0: "nonneg", 1: "unimodal", 2: "unimodal"},
            {"non_negative": {0: True}, "unimodality": {1: True, 2: True}},
        ),
        "simplex amounts": ({0: "simplex"}, {"simplex": {0: 1.0}}),
    }
    print_header("constraints", "TensorLy, ms", "its starts that got there", "tcomp, ms", "ratio")
    for name, (ours, theirs) in cases.items():
        rows = []
        tcomp.cp_als(tensor, rank, constraints=ours)
        for seed in range(3):
            seconds, model = timed(partial(tcomp.cp_als, tensor, rank, seed=seed, constraints=ours))
            goal = (1 - (model.fit or 0)) * np.sqrt(1 + _SAME_LOSS)
            rows.append((seconds, *tensorly_seconds(tensor, rank, goal, seed, **theirs)))
        seconds, rival, _ = 1e3 * np.median(rows, axis=0)
        ratios.append(rival / seconds)
        print_row(name, rival, f"{sum(row[2] for row in rows)} of 3", seconds, ratios[-1])
    print_row("geometric mean", None, None, None, geometric_mean(ratios))


def report_sparse(data: Path) -> None:
    kinds = {"nonneg": "nonneg", "simplex": "simplex", "l1": ("l1", 1e-5), "unimodal": "unimodal"}
    print_header("an iteration at rank 16", "plain, ms", *(f"{name} / plain" for name in kinds))
    for name in REAL:
        tensor = load(name, data)
        fit = partial(tcomp.cp_als, tensor, 16, seed=0, accelerate=False, tol=0, max_iters=6, runs=100)
        plain, *others = (
            np.median(np.diff([row.time for row in fit(constraints=each).history])) for each in (None, *kinds.values())
        )
        print_row(name, 1e3 * plain, *(each / plain for each in others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ratings", type=Path, metavar="FILE", help="MovieLens as CSV")
    parser.add_argument("--tensorly", type=Path, metavar="FILE", help="amino.npy")
    parser.add_argument("--sparse", type=Path, metavar="DATA", help="the folder of .tns files")
    warnings.simplefilter("ignore")
    reports = {"ratings": report_ratings, "tensorly": report_tensorly, "sparse": report_sparse}
    for name, path in vars(parser.parse_args()).items():
        if path:
            reports[name](path)


if __name__ == "__main__":
    main()
