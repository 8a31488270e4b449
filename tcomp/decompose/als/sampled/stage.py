"""The sampled iterations. Each update solves a factor's least-squares problem on a few of the tensor's fibres."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from tcomp.api.functions import evaluate
from tcomp.api.options import Options
from tcomp.decompose.als.sampled.fibres import FibreIndex
from tcomp.decompose.als.sampled.leverage import NEGLIGIBLE, drawn_rows, leverage_chances
from tcomp.decompose.als.state import Move
from tcomp.decompose.als.steering.trajectory import Trajectory
from tcomp.decompose.job import Job
from tcomp.decompose.starts.uniform import random_factors
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import Columns

# The noise of sampling hides small gains, so there is no test of convergence. Exact sweeps can have one.
_ITERATIONS, _WARM_UP = 10, 8
_SLACK = 1e-6  # It lets columns that are not independent be made nearly orthogonal.


def sampled_factors(job: Job, entries: Entries, rank: int, samples: int, seed: int) -> list[Array]:
    """Return factors of float64 with columns of unit length."""
    stage, trajectory = _Stage(job, entries, rank, samples, seed), Trajectory(_WARM_UP)
    for mode in job.order[1:] if len(entries.values) else ():
        stage.sketch(mode)
    for _ in range(_ITERATIONS):
        move = trajectory.move(extrapolates=False)
        for mode in job.order:
            stage.update(mode, Move() if mode == job.order[-1] else move)
        trajectory.record(move, 0.0)  # The fit is unknown, so the ridge is that for a poor one.
    return stage.factors


def _working_bytes(entries: Entries, rank: int, samples: int) -> int:
    """Count the indexes, the factors with their scores, and one update's arrays, apart from the entries it finds."""
    shape, order = entries.shape, len(entries.shape)
    rows = 2 * samples  # The heavy fibres come on top of the draws.
    words = order * len(entries.values) + (rank + 2) * (sum(shape) + 3 * max(shape)) + rows * (3 * rank + 6 * order)
    return 8 * (words + 8 * rank * rank)


class _Stage:
    def __init__(self, job: Job, entries: Entries, rank: int, samples: int, seed: int) -> None:
        self._shape, self._count, self._rank, self._samples = entries.shape, len(entries.values), rank, samples
        self._budget = job.budget.only(job.budget.left)
        self._budget.hold(_working_bytes(entries, rank, samples), "sampled ALS", "raise memory_limit, or lower samples")
        self._options = Options(threads=job.machine.threads, target=job.options.get("target", "native"))
        self._generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        with ThreadPoolExecutor(job.machine.threads) as pool:  # NumPy sorts on one thread.
            self._indexes = list(pool.map(partial(FibreIndex, entries), range(len(self._shape))))
        self.factors = random_factors(job.data.ownership.distribution, rank, seed, "float64")
        for factor in self.factors:
            factor /= _norms(factor)
        self._chances = list(map(leverage_chances, self.factors))

    def sketch(self, mode: int) -> None:
        """Start a factor as random sums of the fibres through random entries.

        The scores of a random factor are flat, so nearly all of the fibres that they drew would be empty.
        """
        positions = self._generator.integers(self._count, size=self._samples)
        through = {axis: column[positions] for axis, column in self._indexes[mode].others.items()}
        fibres = self._merged(through, np.ones(self._samples)).columns
        matrix = self._indexes[mode].matrix(fibres, self._budget)
        if self._spans_rank(matrix):
            self._replace(mode, self._product(matrix, self._generator.standard_normal((matrix.shape[0], self._rank))))

    def update(self, mode: int, move: Move) -> None:
        chances = {other: self._chances[other] for other in self._indexes[mode].others}
        drawn = self._merged(*drawn_rows(chances, self._samples, self._generator))
        matrix = self._indexes[mode].matrix(drawn.columns, self._budget)
        if not self._spans_rank(matrix):
            return
        roots = np.sqrt(drawn.values)[:, None]
        design = np.repeat(roots, self._rank, axis=1)
        for other, rows in drawn.columns.items():
            design *= self.factors[other].take(rows, axis=0)
        normal = design.T @ design + move.ridge * np.eye(self._rank)
        design *= roots
        # The drawn fibres are usually fewer than the factor's rows, so the inverse is applied on their side.
        factor = self._product(matrix, design @ np.linalg.pinv(normal, NEGLIGIBLE, hermitian=True))
        if move.separates and self._rank <= len(factor):
            factor = _separated(factor)
        self._replace(mode, factor)

    def _merged(self, fibres: Columns, weights: Array) -> Entries:
        """Sum the weights of repeated fibres. Sorting them also takes the searches through the index in order."""
        return Entries.from_unsorted(self._shape, fibres, weights)

    def _spans_rank(self, matrix: Any) -> bool:
        """Fewer non-empty fibres than components would make the columns dependent, which later updates cannot undo."""
        return bool(np.count_nonzero(np.diff(matrix.indptr)) >= self._rank)

    def _product(self, matrix: Any, rows: Array) -> Array:
        limit = self._budget.left + 8 * self._rank * matrix.shape[1]  # The result has been counted already.
        options = self._options | {"formats": {"A": "dense"}, "memory_limit": limit}
        product: Array = evaluate("A(i,r) = F(s,i) * Z(s,r)", {"F": matrix, "Z": rows}, **options)
        return product

    def _replace(self, mode: int, factor: Array) -> None:
        """A component that the fibres missed keeps its column, since one of zeros would stay so."""
        norms = _norms(factor)
        factor /= np.where(norms > 0, norms, 1)
        factor[:, norms == 0] = self.factors[mode][:, norms == 0]
        self.factors[mode], self._chances[mode] = factor, leverage_chances(factor)


def _norms(factor: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ir,ir->r", factor, factor)))


def _separated(factor: Array) -> Array:
    """Make each column orthogonal to the longer ones."""
    gram = factor.T @ factor
    norms = np.sqrt(gram.diagonal())
    order = np.argsort(-norms, kind="stable")
    scaled = np.eye(len(gram))[:, order] / np.where(norms > 0, norms, 1)[order]
    lower = np.linalg.cholesky(scaled.T @ gram @ scaled + _SLACK * np.eye(len(gram)))
    return np.asarray(factor @ (scaled @ np.linalg.inv(lower).T)[:, np.argsort(order)])
