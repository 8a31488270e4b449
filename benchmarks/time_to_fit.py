"""Time how soon `cp_als` reaches a model, and count how often its defaults reach the best one.

- "reach": the time from the first sweep to the fit that 100 plain iterations reach from the same start, less 1e-5.
  A peer cannot be given that start, so it is charged its own time for as many iterations as plain ALS needed.
- "defaults": whole calls with no settings, against the same with the first release's. Tensors are already packed.
- "trust": the share of seeds that find the optimum of a small dense tensor, and of those that wrongly claim to.
- "tensorly": whole warm calls on those tensors, against the time that TensorLy's best setting takes to the same fit.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any, NamedTuple

import numpy as np
from peers import time_alto, time_splatt
from tables import print_header, print_row
from tensors import REAL, load

import tcomp
from tcomp.errors import ConvergenceWarning
from tcomp.tensor.arrays import Array

_SLOW_TO_CONVERGE = ("flights", "baseball", "babynames", "pydocs-cooc")
_FIRST_RELEASE: dict[str, Any] = {"init": "random", "accelerate": False, "tol": 1e-5, "max_iters": 100}
_PEERS = {"SPLATT": time_splatt, "ALTO": time_alto}
_NEAR = 1e-5  # of fit
_PLANTED_LENGTH = 20
_RIVAL_ITERATIONS = 2000


class Problem(NamedTuple):
    name: str
    rank: int
    tensor: Callable[[int], Array]  # by seed
    optimum: float


def planted(rank: int, cosine: float | None, seed: int) -> Array:
    """An exact tensor whose columns all have this cosine, or else are normal draws."""
    factors = np.random.default_rng([rank, seed]).standard_normal((3, _PLANTED_LENGTH, rank))
    if cosine is not None:
        factors = np.linalg.qr(factors)[0] @ np.linalg.cholesky((1 - cosine) * np.eye(rank) + cosine).T
    return np.asarray(np.einsum("ir,jr,kr->ijk", *factors))


def dense_problems(folder: Path | None) -> Iterator[Problem]:
    for name, rank, optimum in (("amino", 3, 0.9749515), ("covid_serology", 2, 0.4941017)) if folder else ():
        array = np.load(Path(folder or "", f"{name}.npy"))
        yield Problem(f"{name}, rank {rank}", rank, lambda _, array=array: array, optimum)  # type: ignore[misc]
    for cosine, rank in product((None, 0.0, 0.5, 0.9), (3, 5)):
        name = f"planted rank {rank}, {'normal' if cosine is None else f'cosine {cosine}'}"
        yield Problem(name, rank, lambda seed, r=rank, c=cosine: planted(r, c, seed), 1.0)  # type: ignore[misc]


def reached(model: tcomp.CPModel, goal: float) -> tuple[float, float]:
    """Return the sweeps and seconds that a run took to a fit. They are infinite if it never got there."""
    rows = enumerate(model.history, 1)
    return next(((count, row.time) for count, row in rows if (row.fit or 0) >= goal), (math.inf, math.inf))


def report_reach(arguments: argparse.Namespace) -> dict[str, dict[str, list[tcomp.CPModel]]]:
    programs = {peer: path for peer in _PEERS if (path := getattr(arguments, peer.lower()))}
    columns = (
        "plain, sweeps",
        "accelerated, sweeps",
        "plain, s",
        "accelerated, s",
        "ratio",
        "fastest peer / accelerated",
    )
    print_header(f"time to fit at rank {arguments.rank}", *columns)
    runs: dict[str, dict[str, list[tcomp.CPModel]]] = {}
    ratios = []
    for name in arguments.tensors or _SLOW_TO_CONVERGE:
        tensor, sides = load(name, arguments.data), {"plain": False, "accelerated": True}
        settings: dict[str, Any] = {"init": "random", "tol": 0, "runs": 100}
        tcomp.cp_als(tensor, arguments.rank, max_iters=2, **settings)
        runs[name] = {side: [] for side in sides}
        for seed, (side, accelerate) in product(range(arguments.seeds), sides.items()):
            runs[name][side].append(tcomp.cp_als(tensor, arguments.rank, seed=seed, accelerate=accelerate, **settings))
        goals = [(model.fit or 0) - _NEAR for model in runs[name]["plain"]]
        (sweeps, plain), (fewer, faster) = (np.median([*map(reached, runs[name][side], goals)], 0) for side in sides)
        file = arguments.data / f"{name}.tns"
        timings = [_PEERS[peer](program, file, arguments.rank, 2) for peer, program in programs.items()]
        peer = min((sweeps * timing.iteration for timing in timings if timing.iteration), default=math.nan)
        ratios.append((plain / faster, peer / faster))
        print_row(name, f"{sweeps:.0f}", f"{fewer:.0f}", plain, faster, *ratios[-1])
    print_row("geometric mean", None, None, None, None, *np.exp(np.log(ratios).mean(axis=0)))
    return runs


def draw(runs: Mapping[str, Mapping[str, list[tcomp.CPModel]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (name, sides) in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True):
        for (side, models), colour in zip(sides.items(), ("#8d9ba1", "#d1495b"), strict=True):
            for model in models:
                _, fits, seconds = np.array(model.history).T
                axes.plot(seconds, fits, color=colour, linewidth=1, label=side if model is models[0] else None)
        lowest = min(model.history[9].fit or 0 for model in sides["plain"])
        highest = max(model.fit or 0 for models in sides.values() for model in models)
        axes.set(title=name, xlabel="seconds", xlim=0, ylim=(lowest, highest + (highest - lowest) / 20))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("fit")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def timed(tensor: Any, rank: int, **settings: Any) -> tuple[float, tcomp.CPModel]:
    start = time.perf_counter()
    model = tcomp.cp_als(tensor, rank, **settings)
    return time.perf_counter() - start, model


def report_defaults(arguments: argparse.Namespace) -> None:
    columns = [f"{side}, {what}" for what in ("sweeps", "s", "fit") for side in ("first release", "now")]
    print_header(f"defaults at rank {arguments.rank}", *columns)
    for name in arguments.tensors or REAL:
        tensor = load(name, arguments.data)
        tcomp.cp_als(tensor, arguments.rank, callback=lambda _: True, **_FIRST_RELEASE)
        tcomp.cp_als(tensor, arguments.rank, max_iters=2, runs=50)
        rows = []
        for seed, settings in product(range(arguments.seeds), (_FIRST_RELEASE, {})):
            seconds, model = timed(tensor, arguments.rank, seed=seed, **settings)
            rows.append((model.iterations, seconds, model.fit))
        sweeps, times, fits = np.median(np.reshape(rows, (-1, 2, 3)), axis=0).T
        print_row(name, *(f"{count:.0f}" for count in sweeps), *times, *(f"{fit:.5f}" for fit in fits))


def report_trust(arguments: argparse.Namespace) -> None:
    """A claim is false if plain ALS or accelerated ALS, going on from there, gains more than 1e-3."""

    def is_false(tensor: Array, model: tcomp.CPModel) -> bool:
        later = (
            tcomp.cp_als(tensor, model.rank, init=model, accelerate=on, tol=0, max_iters=1000) for on in (False, True)
        )
        return any((more.fit or 0) > (model.fit or 0) + 1e-3 for more in later)

    print_header(f"{arguments.trials} seeds", "first release: optimum", "now: optimum", "false claims", "median sweeps")
    for name, rank, tensor, optimum in dense_problems(arguments.dense):
        seeds = range(arguments.trials)
        old, new = ([tcomp.cp_als(tensor(s), rank, seed=s, **how) for s in seeds] for how in (_FIRST_RELEASE, {}))
        found = (mean((model.fit or 0) > optimum - 10 * _NEAR for model in models) for models in (old, new))
        false = mean(m.converged and (m.fit or 0) < optimum - 1e-3 and is_false(tensor(m.seed or 0), m) for m in new)
        print_row(name, *(f"{share:.0%}" for share in (*found, false)), f"{median(m.iterations for m in new):.0f}")


def tensorly_seconds(tensor: Array, rank: int, goal: float, seed: int, **settings: Any) -> float:
    """Time `parafac` to the first iteration with this fit, which is a kinder stopping rule than it has."""
    from tensorly.decomposition import parafac

    start, ended = time.perf_counter(), []

    def has_reached(_: object, error: float) -> bool:
        ended.extend([time.perf_counter() - start] * bool(1 - error >= goal))
        return bool(ended)

    parafac(tensor, rank, _RIVAL_ITERATIONS, tol=1e-300, random_state=seed, callback=has_reached, **settings)
    return min(ended, default=math.inf)


def report_tensorly(arguments: argparse.Namespace) -> None:
    print_header("to the same fit, ms", "TensorLy's default", "with line search", "tcomp", "default / tcomp")
    ratios = []
    for name, rank, tensor, _ in dense_problems(arguments.dense):
        timed(tensor(0), rank)
        rows = []
        for seed in range(arguments.seeds):
            seconds, model = timed(array := tensor(seed), rank, seed=seed)
            goal = (model.fit or 0) - _NEAR
            rows.append([*(tensorly_seconds(array, rank, goal, seed, linesearch=on) for on in (False, True)), seconds])
        theirs, searching, ours = 1e3 * np.median(rows, axis=0)
        ratios.append(theirs / ours)
        print_row(name, theirs, searching, ours, ratios[-1])
    print_row("geometric mean", None, None, None, geometric_mean(filter(math.isfinite, ratios)))


def main() -> None:
    reports = {"defaults": report_defaults, "trust": report_trust, "tensorly": report_tensorly}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--dense", type=Path, metavar="FOLDER", help="holds amino.npy and covid_serology.npy")
    parser.add_argument("--tables", nargs="+", choices=["reach", *reports], default=["reach", *reports])
    parser.add_argument("--tensors", nargs="+", metavar="NAME")
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=5, help="for each median")
    parser.add_argument("--trials", type=int, default=100, help="seeds for each share")
    for peer in _PEERS:
        parser.add_argument(f"--{peer.lower()}", type=Path, metavar="PROGRAM")
    parser.add_argument("--chart", type=Path, help="draw fit against time here")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if "reach" in arguments.tables:
        if skipped := [peer for peer in _PEERS if not getattr(arguments, peer.lower())]:
            print(f"Skipped, for want of a program: {', '.join(skipped)}")
        runs = report_reach(arguments)
        if arguments.chart:
            draw(runs, arguments.chart)
    for table in filter(reports.__contains__, arguments.tables):
        reports[table](arguments)


if __name__ == "__main__":
    main()
