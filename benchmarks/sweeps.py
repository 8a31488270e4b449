"""Timing tcomp's sweeps, and a wide field of rival plans to time them against."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import product
from statistics import median
from typing import TypeVar, Unpack
from unittest.mock import patch

import numpy as np

import tcomp
from tcomp.decompose.als.sweep import compile_sweep
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.decompose.starts.uniform import random_factors
from tcomp.models.row_distribution import RowDistribution
from tcomp.plan.cost.events import CYCLES
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array

_Key = TypeVar("_Key", bound=Hashable)
STEADY_RUNS = 10_000  # packing is not timed, so the planner should not weigh it


class Sweep:
    """The sweep of `cp_als`, with updates that change nothing. The compiler cannot know that, and shares no more."""

    def __init__(
        self,
        tensor: tcomp.SparseTensor,
        factors: Sequence[Array],
        order: Sequence[int] | None = None,
        **options: Unpack[tcomp.Options],
    ) -> None:
        self.tensor, self.factors, self.order = tensor, factors, chosen_update_order(tensor, order)
        self.finished: dict[str, float] = {}
        defaults: tcomp.Options = {"runs": STEADY_RUNS}
        updates = {mode: partial(self._update, mode) for mode in self.order}
        self.program = compile_sweep(tensor, factors, updates, defaults | options)
        self._out: dict[str, Array] = {}

    def _update(self, mode: int, _: Array) -> Array:
        self.finished[f"M{mode}"] = time.perf_counter()
        return self.factors[mode]

    def __call__(self) -> None:
        results = self.program(out=self._out)
        self._out = self._out or {name: result for name, result in results.items() if name.startswith("M")}

    def step_times(self) -> dict[str, float]:
        start = time.perf_counter()
        self()
        return dict(zip(self.finished, np.diff([start, *self.finished.values()]), strict=True))

    def check(self) -> None:
        """Against NumPy, for the first and last columns."""
        self()
        coords = self.tensor.coords
        for mode, column in product(self.order, (0, -1)):
            terms = self.tensor.values.copy()
            for other in set(self.order) - {mode}:
                terms *= self.factors[other][:, column].copy()[coords[other]]
            expected = np.bincount(coords[mode], terms, self.tensor.shape[mode])
            np.testing.assert_allclose(self._out[f"M{mode}"][:, column], expected, rtol=1e-9)


def factors_for(tensor: tcomp.SparseTensor, rank: int) -> list[Array]:
    return random_factors(RowDistribution.evenly(ALONE, tensor.shape), rank, 0, "float64")


def seconds(run: Callable[[], object], budget: float = 0.1) -> float:
    """The median time of warm calls."""
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times)


def race(runs: Mapping[_Key, Callable[[], object]], rounds: int = 5, budget: float = 0.05) -> dict[_Key, float]:
    """Median times from interleaved rounds, so that a change in the machine's speed falls on all alike."""
    table = [{key: seconds(run, budget) for key, run in runs.items()} for _ in range(rounds)]
    return {key: median(row[key] for row in table) for key in runs}


def rival_plans(tensor: tcomp.SparseTensor, factors: Sequence[Array], threads: int) -> list[tcomp.Plan]:
    """The model's plan; its best for each count of copies and each format; and its best with scrambled prices."""

    def plan(**options: Unpack[tcomp.Options]) -> tcomp.Plan:
        return Sweep(tensor, factors, **({"threads": threads} | options)).program.plan  # type: ignore[arg-type]

    plans = [plan(), plan(select="stef"), plan(formats="coo"), plan(formats="hicoo", copies="one")]
    plans += [
        plan(copies=copies, formats=formats) for copies in ("one", "two", "all") for formats in (None, "csf", "tiled")
    ]
    generator = np.random.default_rng(0)
    for trial in range(1, 17):
        with patch.dict(CYCLES, {kind: price * 5 ** generator.uniform(-1, 1) for kind, price in CYCLES.items()}):
            plans.append(plan(runs=STEADY_RUNS + trial))  # a new option value keeps the cached plan from answering
    return list(dict.fromkeys(plans))
