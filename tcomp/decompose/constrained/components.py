"""The model that is being fitted, and the update of one of its modes.

A bias is a component whose columns are constant in every mode but one, and the offset is constant in all. They follow
the free components, so that one sweep gives the products for all of them.
"""

import math
from collections.abc import Sequence

import numpy as np

from tcomp.decompose.als.state import gram, reciprocal
from tcomp.decompose.als.sweep import SweepWriter
from tcomp.decompose.constrained import admm
from tcomp.decompose.constrained.proximal import Mode, operators, penalties
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.job import Job
from tcomp.tensor.arrays import Array, aligned_zeros

_CELLS_PER_RIDGE = 2  # A bias shrinks as if it had this many more cells at 0, for a ridge of the observed share.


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
        factor, norms = self.factors[mode], np.sqrt(np.einsum("ir,ir->r", columns, columns))
        unit = columns * reciprocal(norms)
        factor[:, places] = unit if norms.all() else np.where(norms > 0, unit, factor[:, places])
        self.measure(mode)
        return np.asarray(norms)

    def measure(self, mode: int) -> None:
        """Bring up to date all that follows from a factor."""
        factor, wanted, rank = self.factors[mode], self._structure.constraints[mode], self.rank
        self.grams[mode] = gram(factor)
        self._penalties[mode, :, :rank] = penalties(wanted, factor[:, :rank], self.weights[:rank], self._job.data.norm)
        if self.pairs:
            np.multiply(factor.take(self._upper[0], 1), factor.take(self._upper[1], 1), out=self.pairs[mode])

    def _ridges(self) -> Array:
        job, ridges = self._job, np.full(self.width, self._job.reg)
        if self._structure.bias:
            others = np.array(job.data.shape) / math.prod(job.data.shape)  # A constant column's square is this.
            ridges[self.rank :] = [*(_CELLS_PER_RIDGE * job.reg / job.observed_share * others), 0]
        return ridges

    def penalty(self) -> float:
        linear, quadratic = self._penalties.sum(axis=0)
        return float(linear @ np.abs(self.weights) + (quadratic + self._ridges()) @ self.weights**2)

    def normal(self, mode: int, packed: Array | None) -> Array:
        """Return the normal matrix of the other modes, or with missing cells one for each row."""
        if packed is None:
            return np.asarray(np.delete(self.grams, mode, 0).prod(axis=0))
        return np.asarray(packed.take(self._pair_numbers, 1), np.float64)

    def update(self, mode: int, mttkrp: Array, normal: Array, ridge: float, steps: int, tolerance: float) -> None:
        """Solve for the mode's free columns, with the weights in them. `ridge` adds to that of the free components."""
        free, rows = self.free_columns(mode), self.factors[mode] * self.weights
        held = [column for column in range(self.width) if column not in free]
        right = mttkrp[:, free] - admm.times(rows[:, held], normal[..., held, :][..., free]) if held else mttkrp
        system = normal[..., free, :][..., free] if held else normal.copy()
        # The other modes' penalties grow with the weights. A linear one is bounded by the parabola that touches it.
        linear, quadratic = np.delete(self._penalties, mode, 0).sum(axis=0)
        ridges = self._ridges() + quadratic + linear / 2 * reciprocal(np.abs(self.weights))
        ridges[: self.rank] += ridge + self._structure.constraints[mode].ridge
        np.einsum("...rr->...r", system)[...] += ridges[free]
        if self._operators[mode]:
            solved = admm.constrained(
                system, right, rows[:, free], self.duals[mode], self._operators[mode], steps, tolerance
            )
        else:
            solved = admm.unconstrained(system, right)
        self.weights[free] = self.put(mode, solved, free if held else slice(None))

    def update_offset(self, mode: int, mttkrp: Array, normal: Array) -> None:
        rows, constant = self.factors[mode] * self.weights, self.factors[mode][:, -1]
        gradient = constant @ (mttkrp[:, -1] - (rows * normal[..., -1]).sum(axis=1))
        self.weights[-1] += gradient / (constant @ (constant * normal[..., -1, -1]))

    def squared_error(self, mode: int, mttkrp: Array, normal: Array) -> float:
        """Find the error from the products of the mode that was updated last."""
        rows = self.factors[mode] * self.weights
        return max(self._job.data.norm**2 + float(np.vdot(admm.times(rows, normal) - 2 * mttkrp, rows)), 0.0)
