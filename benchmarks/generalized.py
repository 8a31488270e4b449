"""Time generalized CP against GenTen's SGD (`pip install pygenten`), on flights under Poisson's loss at rank 10."""

import argparse
import math
import os
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from tables import print_header, print_row
from tensors import load

import tcomp

RANK, SAMPLES, SEEDS = 10, 2000, (0, 1, 2)  # samples of nonzeros, and as many of zeros
GOAL = 953_296  # an exact loss that GenTen reaches in about 25 epochs
_EPOCH = 1000  # steps, which is the default on both sides
_GENTEN_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "stratified": [{"sampling_type": "Stratified", "hash": hashed} for hashed in (False, True)],
    "semi-stratified": [
        {"sampling_type": "SemiStratified", "fuse": fused, "mttkrp_all_method": f"MttkrpAll{method}"}
        for fused, method in ((False, "Default"), (True, "Duplicated"), (True, "Atomic"))
    ],
}
History = list[tuple[float, float]]  # seconds and loss


def exact_loss(tensor: tcomp.SparseTensor, model: tcomp.CPModel) -> float:
    total = model.weights @ math.prod(factor.sum(axis=0) for factor in model.factors)
    return float(total - tensor.values @ np.log(model.predict(tensor.coords) + 1e-10))


def run_genten(data: Path, seed: int, epochs: int, steps: int, variant: dict[str, Any]) -> History:
    """Its estimates of the loss are shifted so that the last one is exact."""
    for stream in (1, 2):  # it prints from C++
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    import pygenten

    tensor = load("flights", data)
    theirs = pygenten.Sptensor(tensor.shape, np.ascontiguousarray(tensor.coords.T), tensor.values.copy())
    settings = {name: getattr(pygenten, value) if isinstance(value, str) else value for name, value in variant.items()}
    settings |= {"num_samples_nonzeros_grad": SAMPLES, "num_samples_zeros_grad": SAMPLES, "seed": seed + 1}
    model, _, history = pygenten.gcp_sgd(
        theirs, rank=RANK, loss_function_type="poisson", maxiters=epochs, epoch_iters=steps, **settings
    )
    loss = exact_loss(tensor, tcomp.CPModel(np.array(model.weights), [np.array(model[n]) for n in range(tensor.ndim)]))
    rows = [history[number] for number in range(history.size())]
    return [(row.cum_time, row.residual + loss - rows[-1].residual) for row in rows]


def step_time(history: History) -> float:
    return float(np.median(np.diff([seconds for seconds, _ in history]))) / _EPOCH


def time_to_goal(history: History) -> float:
    return next((seconds for seconds, loss in history if loss <= GOAL), math.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of .tns files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=30, help="of GenTen's whole runs")
    arguments = parser.parse_args()
    if not find_spec("pygenten"):
        parser.exit(1, "Skipped, for want of pygenten\n")
    os.environ |= {"OMP_NUM_THREADS": str(arguments.threads), "TCOMP_NO_CACHE": "1"}
    tensor = load("flights", arguments.data)

    def genten(*settings: Any) -> History:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(run_genten, arguments.data, *settings).result()

    def adam(sampler: Any) -> History:
        # Each epoch also estimates the loss, on both sides.
        model = tcomp.gcp(tensor, RANK, seed=0, sampler=sampler, samples=SAMPLES, epoch_steps=_EPOCH, max_iters=6)
        return [(epoch.time, epoch.loss) for epoch in model.history]

    print_header("one Adam step, ms", "GenTen", "tcomp", "ratio")
    fastest = []
    for sampler, variants in _GENTEN_VARIANTS.items():
        best = min(variants, key=lambda variant: step_time(genten(0, 2, _EPOCH // 10, variant)))
        rounds = [(genten(0, 2, _EPOCH, best), adam(sampler)) for _ in range(arguments.rounds)]
        theirs, ours = (median(map(step_time, side)) for side in zip(*rounds, strict=True))
        fastest.append((theirs, best))
        print_row(sampler, 1e3 * theirs, 1e3 * ours, theirs / ours)

    columns = f"GenTen to {GOAL:,}, s", "tcomp to it, s", "ratio", "GenTen's last loss", "tcomp's", "tcomp in all, s"
    print_header("seed", *columns)
    for seed in SEEDS:  # the first of tcomp's runs compiles its kernels, and that is counted
        slow = genten(seed, arguments.epochs, _EPOCH, min(fastest, key=lambda found: found[0])[1])
        start = time.perf_counter()
        model = tcomp.gcp(tensor, RANK, seed=seed)
        whole = time.perf_counter() - start
        np.testing.assert_allclose(model.loss, exact_loss(tensor, model), rtol=1e-9)
        quick = [(whole - model.history[-1].time + step.time, step.loss) for step in model.history]
        theirs, ours = time_to_goal(slow), time_to_goal(quick)
        print_row(str(seed), theirs, ours, theirs / ours, slow[-1][1], model.loss, whole)


if __name__ == "__main__":
    main()
