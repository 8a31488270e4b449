"""Time sampled ALS against the default `cp_als`, until each has 98% of the fit that the default ends with.

Times run from the call, so they include planning, sorting and packing. Every run gets a fresh tensor.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from tables import print_header, print_row

import tcomp
from tcomp.errors import ConvergenceWarning

RANK, ENOUGH = 25, 0.98
SHAPE, DRAWS, COMPONENTS = (200_000, 100_000, 10_000), 53_000_000, 40


def power_law_mixture() -> tcomp.SparseTensor:
    """Counts of draws from a mixture. Each component ranks the indices its own way, and gives the k-th about 1 / k.

    A single power law would be nearly of rank 1.
    """
    generator, shares = np.random.default_rng(0), np.arange(1, COMPONENTS + 1) ** -0.3
    sizes = (DRAWS * shares / shares.sum()).astype(int)

    def indices(length: int, size: int) -> Any:
        places = ((length + 1.0) ** generator.random(size, np.float32).astype(float)).astype(np.int64) - 1
        return generator.permutation(length).astype(np.uint32)[np.minimum(places, length - 1)]

    columns = [np.concatenate([indices(length, size) for size in sizes]) for length in SHAPE]
    return tcomp.SparseTensor(columns, np.broadcast_to(1.0, sizes.sum()), SHAPE)


def progress(file: Path, **settings: Any) -> list[tuple[float, float]]:
    """Return the seconds since the call, and the fit, after each exact sweep."""
    tensor, start = tcomp.read(file), time.perf_counter()
    history = tcomp.cp_als(tensor, RANK, **settings).history
    before = time.perf_counter() - start - history[-1].time
    return [(before + row.time, row.fit or 0.0) for row in history]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a tensor; if there is no such file, the mixture is written to it")
    parser.add_argument("--samples", type=int, nargs="+", default=[2**15])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.file.exists():
        tcomp.write(arguments.file, power_law_mixture())
    warnings.simplefilter("ignore", ConvergenceWarning)

    sides = {"the default": {}, "`max_iters=16, runs=3`": {"max_iters": 16, "runs": 3}}
    sides |= {f"`samples={count}`": {"samples": count} for count in arguments.samples}
    print_header("run", "to 98%, s", "whole call, s", "exact sweeps", "last fit")
    target = None
    for name, settings in sides.items():
        rows = progress(arguments.file, seed=arguments.seed, threads=arguments.threads, **settings)
        seconds, last_fit = rows[-1]
        target = target or ENOUGH * last_fit
        reached = next((when for when, fit in rows if fit >= target), "never")
        print_row(name, reached, seconds, str(len(rows)), f"{last_fit:.4f}")


if __name__ == "__main__":
    main()
