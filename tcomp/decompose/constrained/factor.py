"""One factor matrix with all that follows from it, and the solution of its least-squares equations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcomp.decompose.als.state import reciprocal
from tcomp.decompose.constrained import admm
from tcomp.decompose.constrained.fused_admm import Splitting
from tcomp.decompose.constrained.one_pass import OnePass
from tcomp.decompose.constrained.proximal import Mode, Proximal, Shrinking, operators
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.distributed.row_exchange import RowExchange
from tcomp.decompose.job import Job
from tcomp.processes.helpers import by_chunks
from tcomp.tensor.arrays import Array, aligned_zeros

_IN_CACHE = 1 << 14  # entries
# ADMM goes on from where the last sweep left it, so a few steps suffice. Where they cost next to nothing, it has more.
_FEW_STEPS, _MANY_STEPS, _SMALL_FACTOR = 2, 6, 1 << 13
_LEAST_EXPECTED = 1e-3  # of the data's norm


class Equations(NamedTuple):
    """Each row, times `normal` and its own part in `Factor.packed`, is to equal its `product` times `scales`."""

    normal: Array
    ridges: Array
    scales: Array
    weights: Array  # The unknowns are the unit columns times their weights, which stand at these.


class Factor:
    """A sweep reads `matrix` and `pairs`, and writes `product` and `packed`, so they change only in place.

    Columns are kept near unit length, and `norms` has their lengths. The first `rank` of them are free components.
    """

    def __init__(self, job: Job, structure: Structure, mode: int, rank: int, width: int, is_masked: bool) -> None:
        ownership, dtype, self.wanted = job.ownership, job.data.dtype, structure.constraints[mode]
        self._mode, self._rank, self._distribution, self.group = mode, rank, ownership.distribution, ownership.group
        self.length, self._machine = self.group.sum(ownership.owned[mode]), job.machine
        self.free = [*(() if mode in structure.fixed else range(rank)), *[rank + mode] * structure.bias]
        self.matrix = aligned_zeros((ownership.held[mode], width), dtype)
        self.owned, self.norms = self.matrix[: ownership.owned[mode]], np.ones(width)
        self.solved = aligned_zeros(self.owned.shape, dtype)  # The columns before they were last extrapolated.
        self.gram, self.data_norms = np.zeros((width, width)), np.zeros(rank)
        self.magnitudes = np.zeros(width)  # The sum of each column's, if there is an `l1`.
        self.emptied = np.zeros(width, bool)  # By `l1`, in the last update.
        self.penalties = np.zeros((2, width))  # On each column, linear and quadratic in its weight.
        self.penalties[1, :rank] = self.wanted.ridge
        self.upper, self.pair_numbers = np.triu_indices(width), np.zeros((width, width), np.int64)
        self.pair_numbers[self.upper] = self.pair_numbers.T[self.upper] = np.arange(len(self.upper[0]))
        paired = len(self.matrix), len(self.upper[0])
        self.pairs, self.packed = (aligned_zeros(paired, dtype) if is_masked else None for _ in range(2))
        self._operators = operators(Mode(self.wanted, (self.length, rank), self.data_norms, job.machine))
        if self.wanted.ties_rows and self.group.size > 1:
            self._operators = [partial(self._on_whole, operator) for operator in self._operators]
        self._iterations = _MANY_STEPS if self.length * width < _SMALL_FACTOR else _FEW_STEPS
        is_one_pass = not (is_masked or self.wanted.ties_rows) and len(self.free) == width
        self.duals = aligned_zeros((len(self._operators), len(self.owned), rank), dtype if is_one_pass else "float64")
        # A mode's product does not read its factor, so without ADMM the one can turn into the other in place.
        self.product = self.matrix if is_one_pass and not self._operators else aligned_zeros(self.matrix.shape, dtype)
        self._one_pass = (
            OnePass(self.owned, self.solved, self._splitting(), job.machine, self.group) if is_one_pass else None
        )
        arrays = [self.matrix, self.product, *([] if self.packed is None else [self.packed])]
        self._expanded, *self._folded = (RowExchange(ownership, one, {mode: 0}, job.machine.target) for one in arrays)
        self._rows_in_cache = 1 + _IN_CACHE // width

    def _splitting(self) -> Splitting | None:
        match self._operators:
            case [Shrinking() as operator]:
                return Splitting(operator, self.product[None, : len(self.owned)], self.duals, self._iterations)
        return None

    @property
    def unit_columns(self) -> Array:
        return np.asarray(self.owned / self.norms)

    def fold(self) -> None:
        """Bring the processes' sums together, in the rows that each owns."""
        for exchange in self._folded:
            exchange.fold()

    def summed(self, function: Callable[..., Array], *matrices: Array) -> Array:
        """Add up a function of runs of rows, over all threads and processes."""
        runs = by_chunks(lambda part: function(*[one[part] for one in matrices]), len(matrices[0]), self._rows_in_cache)
        return self.group.sum(sum(runs[1:], runs[0].astype(np.float64)))

    def inner(self) -> Array:
        """Return the inner product of each column with its column of `product`."""
        if self._one_pass:
            return self._one_pass.inner()
        return self.summed(column_products, self.owned, self.product)

    def _feasible(self, columns: Array) -> Array:
        """Return nearby columns that meet the hard constraints. An endless weight leaves no say to the penalties."""
        if self.wanted.keeps_sign or self.wanted.orthogonal:
            columns[:, : self._rank] = self._operators[-1](columns[:, : self._rank], np.array(math.inf))
        return columns

    def put(self, columns: Array) -> None:
        self._store(self._feasible(columns), slice(None))
        self.measure()

    def _store(self, columns: Array, places: Any) -> Array:
        """Store columns at unit length, and return their norms. One of zeros stays as it was, so that it can return."""
        norms = np.sqrt(self.summed(column_products, columns, columns))
        scales = 1 / norms if (is_live := norms.all()) else reciprocal(norms)

        def store(part: slice) -> None:
            unit = columns[part] * scales
            self.owned[part, places] = unit if is_live else np.where(norms > 0, unit, self.owned[part, places])

        by_chunks(store, len(columns), self._rows_in_cache)
        self.norms[places] = 1
        return np.asarray(norms)

    def measure(self, known_gram: Array | None = None, known_magnitudes: Array | None = None) -> None:
        """Bring up to date all that follows from the owned rows."""
        self.gram[...] = self.summed(_gram, self.owned) if known_gram is None else known_gram
        self.norms = np.sqrt(self.gram.diagonal())
        self.cosines = self.gram / (self.norms * self.norms[:, None])
        self._expanded.expand()
        if self.pairs is not None:
            np.multiply(self.matrix.take(self.upper[0], 1), self.matrix.take(self.upper[1], 1), out=self.pairs)
        wanted, columns = self.wanted, self.owned[:, : self._rank]
        if wanted.l1:
            self.magnitudes[...] = (
                self.summed(_magnitudes, self.owned) if known_magnitudes is None else known_magnitudes
            )
            self.penalties[0, : self._rank] = 2 * wanted.l1 * (self.magnitudes / self.norms)[: self._rank]
        if wanted.smooth:
            roughness = np.square(np.diff(self._whole(columns), axis=0)).sum(axis=0)
            self.penalties[1, : self._rank] = wanted.ridge + wanted.smooth * roughness

    def _whole(self, rows: Array) -> Array:
        return rows if self.group.size == 1 else self._distribution.whole(self._mode, rows, None)

    def _on_whole(self, operator: Proximal, rows: Array, weights: Array) -> Array:
        return np.asarray(operator(self._whole(rows), weights)[self._distribution.rows[self._mode]])

    def step_on(self, step: float) -> None:
        """Extrapolate from the last two solutions."""
        solved = self.unit_columns
        if step:
            self.put(solved + step * (solved - self.solved))
        self.solved[...] = solved

    def solve(self, equations: Equations, step: float | None = None, limits: admm.Limits | None = None) -> Array:
        """Update the free columns, extrapolate them unless `step` is None, and return all the columns' weights."""
        if limits and self._operators:  # The one pass cannot go on until a tolerance is met.
            self._one_pass = None
        if self._one_pass:
            return self._solve_in_one_pass(self._one_pass, equations, step)
        weights = self._solve_by_rows(equations, limits or admm.Limits(self._iterations))
        if step is not None:
            self.step_on(step)
        if not step:
            self.measure()
        return weights

    def _solve_in_one_pass(self, one_pass: OnePass, equations: Equations, step: float | None) -> Array:
        """Dividing by the old weights keeps the new columns near unit length, without another pass."""
        normal, ridges, scales, weights = equations
        expected = np.maximum(np.abs(weights), _LEAST_EXPECTED * self.data_norms.max() or 1)
        lengths, gram, magnitudes = one_pass.solve(
            normal + np.diag(ridges), scales, weights / self.norms, expected, step
        )
        if lengths.all():
            self.measure(gram, magnitudes)
        else:
            self._revive(lengths == 0)
        return np.asarray(lengths * expected)

    def _revive(self, empty: Array) -> None:
        """A column of zeros could never return. It takes the direction in which the data pulls it, or is constant."""
        columns = np.zeros((len(self.owned), int(empty.sum())))
        if self._operators:
            columns[...] = self.duals[0][:, empty].clip(0 if self.wanted.keeps_sign else -np.inf)
        self.owned[:, empty] = 1 / math.sqrt(self.length)
        self._store(columns, empty)
        self.measure()

    def _solve_by_rows(self, equations: Equations, limits: admm.Limits) -> Array:
        (normal, ridges, scales, weights), free, packed = equations, self.free, self.packed
        held = [column for column in range(len(weights)) if column not in free]
        places: Any = free if held else slice(None)
        solved, sizes = np.empty((len(self.owned), len(free))), weights / self.norms
        diagonal = normal.diagonal() + ridges
        if packed is not None and self._operators:
            squares = packed[: len(solved), self.pair_numbers.diagonal()]
            diagonal = diagonal + self.group.sum(squares.sum(axis=0, dtype=np.float64)) / self.length
        # One column's large ridge must not stall the others. Only orthogonal columns have to be treated alike.
        own_ties = diagonal[: self._rank]
        ties = admm.positive(np.full(self._rank, np.median(own_ties)) if self.wanted.orthogonal else own_ties)

        def solve(part: slice) -> None:
            rows, right = self.owned[part] * sizes, self.product[part] * scales
            own = normal if packed is None else packed[part].take(self.pair_numbers, 1) + normal
            if held:
                right = right[:, free] - admm.times(rows[:, held], own[..., held, :][..., free])
            system = own[..., places, :][..., places] + np.diag(ridges[places])
            if self._operators:
                duals = self.duals[:, part]
                solved[part] = admm.constrained(system, right, rows[:, places], duals, self._operators, ties, limits)
            else:
                solved[part] = admm.unconstrained(system, right)

        # Rows that no constraint ties together are solved in blocks that stay in the cache.
        by_chunks(solve, len(solved), len(solved) if self.wanted.ties_rows else self._rows_in_cache)
        weights = weights.copy()
        weights[places] = self._store(solved, places)
        return weights


def _gram(rows: Array) -> Array:
    wide = rows.astype(np.float64, copy=False)
    return np.asarray(wide.T @ wide)


def _magnitudes(rows: Array) -> Array:
    return np.asarray(np.einsum("ir->r", np.abs(rows)))


def column_products(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ir,ir->r", left, right, dtype=np.float64))
