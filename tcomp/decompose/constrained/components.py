"""The model that is being fitted, and the update of one of its modes.

A bias is a component whose columns are constant in every mode but one, and the offset is constant in all. They follow
the free components, so that one sweep gives the products for all of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcomp.decompose.als.state import gram, reciprocal
from tcomp.decompose.als.sweep import SweepWriter
from tcomp.decompose.constrained import admm
from tcomp.decompose.constrained.proximal import Mode, operators
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.job import Job
from tcomp.ir.caching import cached_property
from tcomp.processes.helpers import by_chunks
from tcomp.tensor.arrays import Array, aligned_zeros
from tcomp.tensor.sparse_tensor import SparseTensor

# A bias shrinks as if it had more cells at 0: as many as the ridge is times the observed share, up to this. A bias is
# far better determined than a component, so the strong ridge that components need would only harm it.
_MOST_PRIOR_CELLS = 4
_IN_CACHE = 1 << 14  # entries


class Components:
    """`factors` have columns of unit length. The sweep reads them, so they change only in place."""

    def __init__(self, job: Job, structure: Structure, rank: int) -> None:
        data = job.data
        self._job, self._structure, self.rank = job, structure, rank
        self.width = width = rank + structure.bias * (len(data.shape) + 1)
        self.factors = [aligned_zeros((length, width), data.dtype) for length in data.shape]
        self.weights, self.grams = np.zeros(width), np.zeros((len(data.shape), width, width))
        self._upper, self._pair_numbers = np.triu_indices(width), np.zeros((width, width), np.int64)
        self._pair_numbers[self._upper] = self._pair_numbers.T[self._upper] = np.arange(len(self._upper[0]))
        lengths = () if data.mask is None else data.shape
        self.pairs = [aligned_zeros((length, len(self._upper[0])), data.dtype) for length in lengths]
        self._operators = [
            operators(Mode(wanted, (length, rank), data.norm, job.machine))
            for wanted, length in zip(structure.constraints, data.shape, strict=True)
        ]
        self.duals = [
            np.zeros((len(own), length, rank)) for own, length in zip(self._operators, data.shape, strict=True)
        ]
        self._work, self._rows_in_cache = np.empty(max(data.shape) * width), 1 + _IN_CACHE // width
        self._penalties = np.zeros((len(data.shape), 2, width))  # by mode: linear and quadratic in the weights

    def writer(self) -> SweepWriter:
        job = self._job
        return SweepWriter(job.data.values, self.factors, job.data.mask, self.pairs, counts_packing=True)

    def free_columns(self, mode: int) -> list[int]:
        components = () if mode in self._structure.fixed else range(self.rank)
        return [*components, *([self.rank + mode] if self._structure.bias else ())]

    def begin(self, start: Sequence[Array], weights: Array) -> None:
        """Take on a start. Where it has no columns for biases they are constant, with a weight of 0."""
        self.weights[...] = np.pad(weights, (0, self.width - len(weights)))
        for mode, matrix in enumerate(start):
            columns = np.ones(self.factors[mode].shape)
            columns[:, : matrix.shape[1]] = matrix
            self.weights *= np.linalg.norm(columns, axis=0)
            self.factors[mode][...] = 1 / math.sqrt(len(columns))  # A column of zeros stays like this.
            self.put(mode, self.feasible(mode, columns))

    def feasible(self, mode: int, columns: Array) -> Array:
        """Return nearby columns that meet the hard constraints. An endless weight leaves no say to the penalties."""
        if self._structure.constraints[mode].keeps_sign or self._structure.constraints[mode].orthogonal:
            columns[:, : self.rank] = self._operators[mode][-1](columns[:, : self.rank], math.inf)
        return columns

    def put(self, mode: int, columns: Array, places: Sequence[int] | slice = slice(None)) -> Array:
        """Store columns at unit length, and return their norms. One of zeros stays as it was, so that it can return."""
        factor, norms = (
            self.factors[mode],
            np.sqrt(self._summed(lambda rows: np.einsum("ir,ir->r", rows, rows), columns)),
        )
        scales = reciprocal(norms)

        def store(part: slice) -> None:
            unit = columns[part] * scales
            factor[part, places] = unit if norms.all() else np.where(norms > 0, unit, factor[part, places])

        by_chunks(store, len(factor), self._rows_in_cache)
        self.measure(mode)
        return np.asarray(norms)

    def _summed(self, function: Callable[[Array], Array], matrix: Array) -> Array:
        return np.asarray(
            np.sum(by_chunks(lambda part: function(matrix[part]), len(matrix), self._rows_in_cache), axis=0)
        )

    def measure(self, mode: int) -> None:
        """Bring up to date all that follows from a factor."""
        factor, wanted, rank = self.factors[mode], self._structure.constraints[mode], self.rank
        self.grams[mode], (linear, quadratic) = self._summed(gram, factor), self._penalties[mode, :, :rank]
        if wanted.l1:
            sizes = self._summed(lambda rows: np.einsum("ir->r", np.abs(rows)), factor)
            linear[...] = 2 * wanted.l1 * self._job.data.norm * sizes[:rank]
        quadratic[...] = wanted.ridge
        if wanted.smooth:
            quadratic += wanted.smooth * np.square(np.diff(factor[:, :rank], axis=0)).sum(axis=0)
        if self.pairs:
            np.multiply(factor.take(self._upper[0], 1), factor.take(self._upper[1], 1), out=self.pairs[mode])

    @cached_property
    def _ridges(self) -> Array:
        job, ridges = self._job, np.full(self.width, self._job.reg)
        if self._structure.bias:
            mask = np.ones(1) if job.data.mask is None else job.data.mask
            weights = mask.values if isinstance(mask, SparseTensor) else mask
            prior = min(job.reg / job.observed_share, _MOST_PRIOR_CELLS) * weights.sum() / np.count_nonzero(weights)
            # The other modes' constant columns, at unit length, give each cell this square.
            ridges[self.rank :] = [*(prior * length / math.prod(job.data.shape) for length in job.data.shape), 0]
        return ridges

    def penalty(self) -> float:
        linear, quadratic = self._penalties.sum(axis=0)
        return float(linear @ np.abs(self.weights) + (quadratic + self._ridges) @ self.weights**2)

    def normal(self, mode: int, packed: Array | None) -> Array:
        """Return the normal matrix of the other modes, or with missing cells one for each row."""
        if packed is None:
            return np.asarray(np.delete(self.grams, mode, 0).prod(axis=0))
        return np.asarray(packed.take(self._pair_numbers, 1), np.float64)

    def update(self, mode: int, mttkrp: Array, normal: Array, ridge: float, *limits: Any) -> None:
        """Solve for the mode's free columns, with the weights in them. `ridge` adds to theirs, and `limits` are ADMM's."""
        free, wanted, factor = self.free_columns(mode), self._structure.constraints[mode], self.factors[mode]
        held = [column for column in range(self.width) if column not in free]
        places: Any = free if held else slice(None)
        # The other modes' penalties grow with the weights. A linear one is bounded by the parabola that touches it.
        linear, quadratic = np.delete(self._penalties, mode, 0).sum(axis=0)
        ridges = self._ridges + quadratic + linear / 2 * reciprocal(np.abs(self.weights))
        ridges[: self.rank] += ridge + wanted.ridge
        solved = self._work[: len(factor) * len(free)].reshape(len(factor), len(free))

        def solve(part: slice) -> None:
            rows, right, own = factor[part] * self.weights, mttkrp[part], normal if normal.ndim == 2 else normal[part]
            if held:
                right = right[:, free] - admm.times(rows[:, held], own[..., held, :][..., free])
            system = own[..., places, :][..., places] + np.diag(ridges[places])
            if proximal := self._operators[mode]:
                solved[part] = admm.constrained(
                    system, right, rows[:, places], self.duals[mode][:, part], proximal, *limits
                )
            else:
                solved[part] = admm.unconstrained(system, right)

        # Rows that no constraint ties together are solved in blocks that stay in the cache.
        ties_rows = wanted.unimodal or wanted.increasing or wanted.orthogonal or wanted.smooth
        by_chunks(solve, len(factor), len(factor) if ties_rows else self._rows_in_cache)
        self.weights[places] = self.put(mode, solved, places)

    def update_offset(self, mode: int, mttkrp: Array, normal: Array) -> None:
        rows, constant = self.factors[mode] * self.weights, self.factors[mode][:, -1]
        gradient = constant @ (mttkrp[:, -1] - (rows * normal[..., -1]).sum(axis=1))
        self.weights[-1] += gradient / (constant @ (constant * normal[..., -1, -1]))

    def squared_error(self, mode: int, mttkrp: Array, normal: Array) -> float:
        """Find the error from the products of the mode that was updated last."""

        def change(part: slice) -> float:
            rows = self.factors[mode][part] * self.weights
            return float(
                np.vdot(admm.times(rows, normal if normal.ndim == 2 else normal[part]) - 2 * mttkrp[part], rows)
            )

        return max(self._job.data.norm**2 + sum(by_chunks(change, len(mttkrp), self._rows_in_cache)), 0.0)
