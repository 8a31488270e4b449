"""The update of one mode's factor, for all running models at once."""

import math
from abc import ABC, abstractmethod
from contextlib import nullcontext

import numpy as np

from tcomp.decompose.als.state import AlsFactors, column_products, gram, reciprocal
from tcomp.decompose.als.updates import solvers
from tcomp.decompose.als.updates.dense import DenseUpdate, Extrapolation
from tcomp.decompose.als.updates.tableau import scratch_shape
from tcomp.decompose.distributed.row_exchange import RowExchange
from tcomp.decompose.factors import Place
from tcomp.decompose.job import Job
from tcomp.decompose.routine import BoundRoutine, Routine
from tcomp.ir.caching import cached_property
from tcomp.tensor.arrays import Array, aligned_empty, aligned_zeros

_TASKS_PER_THREAD = 8
_WORTH_A_TASK = 256  # entries of the factor
_ROWS_AT_ONCE = 4096
_EPSILON = float(np.finfo(np.float64).eps)
_SLACK = 1e-8  # With this on the diagonal, a column that depends on the others does not become magnified rounding.


class FactorUpdate(ABC):
    """`factor` and `mttkrp` have the panel as their first axis. `inner` holds the inner products of their columns.

    The sweep fills `mttkrp` and `normals` for every row that this process holds. `factor` has only those that it owns.
    """

    mttkrp: Array
    normals: Array | None = None  # of each row, if data is missing
    _folded: list[RowExchange]

    def __init__(self, job: Job, state: AlsFactors, mode: int) -> None:
        self._job, self._state, self._mode, self._machine = job, state, mode, job.machine
        self._others = [other for other in range(len(job.order)) if other != mode]
        self._precision, self._last = float(np.finfo(job.data.dtype).eps), mode == job.order[-1]
        self._tiny = max(state.panels.width * _EPSILON, self._precision)  # Smaller eigenvalues are lost in rounding.
        self._least_weight = 1e-3 * job.data.norm or 1.0
        self._ridges = np.full_like(state.ridges, job.reg) if self._last else state.ridges
        self._expected = np.zeros_like(state.weights)
        self.factor, self.inner = state.owned[mode], np.zeros_like(state.weights)

    def __call__(self) -> None:
        for exchange in self._folded:
            exchange.fold()
        # Rows that will change again before any kernel reads them are sent only then.
        separates = self._state.is_separating and not self._last
        self._update(expands=not separates and not (self._last and self._mode in self._state.solved))
        if separates:
            self._separate()

    def _separate(self) -> None:
        """Orthonormalise the owned rows of each model that asks for it, if its rank is within this mode's length."""
        state, mode, panels = self._state, self._mode, self._state.panels
        chosen = (state.separates > 0) & (panels.together.sum(axis=2) <= state.ownership.shape[mode])
        scales = np.where(chosen, reciprocal(state.norms[mode]), 1)[:, :, None]
        cosines = state.grams[mode] * panels.together * (scales * chosen[:, :, None]) * scales.swapaxes(1, 2)
        np.einsum("prr->pr", cosines)[...] = 1 + chosen * _SLACK
        right, multiply = self._separation
        right[...] = scales * np.linalg.inv(np.linalg.cholesky(cosines)).swapaxes(1, 2) * panels.together
        self._apply(multiply)

    def extrapolate(self) -> None:
        """Step on from the factor as it was solved. The last mode does so only as the next sweep begins."""
        self._apply(self._extrapolation)

    def _apply(self, update: DenseUpdate) -> None:
        update()
        self._share(expands=True)
        self._state.take_norms(self._mode)

    def _share(self, expands: bool) -> None:
        """Sum the Gram matrices and `inner` over the processes, in one all-reduce that runs while the rows travel."""
        state, mode = self._state, self._mode
        if state.group.size > 1:
            with state.exchanges[mode].expanding() if expands else nullcontext():
                sums = state.group.sum(np.hstack([state.grams[mode], self.inner[:, None]]))
            state.grams[mode], self.inner[...] = sums[:, :-1], sums[:, -1]

    @cached_property
    def _extrapolation(self) -> DenseUpdate:
        state, gram = self._state, self._state.grams[self._mode]
        same, how = np.eye(state.width) + np.zeros_like(gram), Extrapolation(state.solved[self._mode], state.steps)
        return DenseUpdate(self.factor, same, gram, None, self._machine, how)

    @cached_property
    def _separation(self) -> tuple[Array, DenseUpdate]:
        right = np.zeros_like(gram := self._state.grams[self._mode])
        return right, DenseUpdate(self.factor, right, gram, None, self._machine)

    def _update(self, expands: bool) -> None:
        state = self._state
        # Dividing by the old weights keeps the new columns near unit length.
        np.maximum(state.weights, self._least_weight, out=self._expected)
        self._solve()
        self._share(expands)
        np.multiply(state.take_norms(self._mode), self._expected, out=state.weights)
        state.solved_weights[self._mode] = state.weights
        if (scales := state.keep_in_range(self._mode)) is not None:
            self.inner *= scales

    @abstractmethod
    def _solve(self) -> None:
        """Set `factor` to the solution divided by the expected weights, and store the owned rows' Gram matrix."""

    def _solver(self, routine: Routine, tasks: int, tiny: float, **arguments: Array) -> BoundRoutine:
        """Bind a routine that works on the models' tableaux."""
        state, panels = self._state, self._state.panels
        arguments |= {"table": panels.table, "models": panels.running, "grams": state.grams, "norms": state.norms}
        arguments |= {"expected": self._expected, "ridges": self._ridges, "tiny": np.array(tiny)}
        scratch = aligned_empty((tasks, *scratch_shape(panels.width)), np.float64)
        return routine.bind(self._machine.target, tasks, mode=self._mode, scratch=scratch, **arguments)


class InverseUpdate(FactorUpdate):
    """All rows share one normal matrix, so the MTTKRP is multiplied by its inverse, a block for each model.

    A mode's MTTKRP does not read that mode's factor, so it is stored in the factor's memory.
    """

    def __init__(self, job: Job, state: AlsFactors, mode: int) -> None:
        super().__init__(job, state, mode)
        panels, threads = state.panels, self._machine.threads
        self.mttkrp, self._right = state.matrices[mode], np.zeros_like(state.grams[mode])
        self._folded = [state.exchanges[mode]]
        self._left = np.zeros(len(panels.table), np.int64)
        self._invert = self._solver(
            solvers.inverses(), min(panels.count, threads), self._tiny, right=self._right, left=self._left
        )
        inner = self.inner if self._last else None
        extrapolation = (
            Extrapolation(state.solved[mode], state.steps) if mode in state.solved and not self._last else None
        )
        self._multiply = DenseUpdate(
            self.factor, self._right, state.grams[mode], inner, self._machine, extrapolation, _grain(job)
        )

    def _solve(self) -> None:
        self._right.fill(0)
        self._invert(self._machine.threads)
        if np.count_nonzero(self._left):
            for place, left in zip(self._state.panels.places.values(), self._left, strict=False):
                if left:
                    self._invert_carefully(place)
            self._left.fill(0)
        # Separating factorises the Gram matrix, which float32's rounding could make indefinite.
        self._multiply(roughly=self._job.accelerate and not self._state.is_separating)

    def _invert_carefully(self, place: Place) -> None:
        unscale = reciprocal(self._state.norms[:, *place][self._others].prod(axis=0))
        normal = self._state.grams[:, *place.block][self._others].prod(axis=0) * unscale * unscale[:, None]
        np.fill_diagonal(normal, 1 + self._ridges[place])
        shrink = (unscale > 0) / self._expected[place]
        self._right[place.block] = _inverse(normal, self._precision) * unscale[:, None] * shrink


class RowUpdate(FactorUpdate):
    """Each row is solved for by itself, since it has its own active set, or its own normal matrix, or both."""

    def __init__(self, job: Job, state: AlsFactors, mode: int) -> None:
        super().__init__(job, state, mode)
        dtype, length = job.data.dtype, job.active.ownership.owned[mode]
        self.mttkrp, self._nonneg = aligned_zeros(state.matrices[mode].shape, dtype), mode in job.nonneg
        tasks = min(max(length, 1), self._machine.threads * _TASKS_PER_THREAD, 1 + self.factor.size // _WORTH_A_TASK)
        arrays = {"factor": self.factor, "mttkrp": state.own(mode, self.mttkrp)}
        if state.pairs:
            self.normals = aligned_zeros(state.pairs[mode].shape, dtype)
            arrays |= {"normals": state.own(mode, self.normals), "pairs": state.pair_numbers}
        routine = solvers.row_solutions(dtype, self._nonneg, bool(state.pairs))
        self._rows = self._solver(routine, tasks, self._precision ** (2 / 3), **arrays)
        self._folded = [state.exchange(array, [mode]) for array in (self.mttkrp, self.normals) if array is not None]

    def _update(self, expands: bool) -> None:
        """A component that the constraint sets to zero keeps its old column, with weight 0, so that it can return."""
        state, held = self._state, self._state.matrices[self._mode]
        before = held.copy() if self._nonneg else None
        super()._update(expands)
        if before is not None and (zeroed := state.panels.used & (state.norms[self._mode] == 0)).any():
            np.abs(before, out=held, where=zeroed[:, None, :])  # a given start may have negative entries
            state.measure(self._mode)

    def _solve(self) -> None:
        self._rows(self._machine.threads)
        if self._mode in self._state.solved:
            self._step_on(self._state.solved[self._mode])
        self._state.grams[self._mode] = gram(self.factor)
        if self._last:
            self.inner[...] = column_products(self._state.own(self._mode, self.mttkrp), self.factor)

    def _step_on(self, solved: Array) -> None:
        """Solving row by row takes far longer than these passes, so they are not fused with it."""
        for first in range(0, self.factor.shape[1], _ROWS_AT_ONCE):
            new, old = (matrix[:, first : first + _ROWS_AT_ONCE] for matrix in (self.factor, solved))
            change = (new - old) * self._state.steps[:, None, :]
            old[...] = new
            new += change
        if self._nonneg:
            np.maximum(self.factor, 0, out=self.factor)


def _grain(job: Job) -> float:
    """Return a number whose rounding removes the entries that would make a product over the modes subnormal.

    The rows of an isolated part of a sparse tensor shrink at each sweep, and some CPUs take a hundred times longer
    over subnormal numbers. That would undo the gain of float32.
    """
    if job.data.dtype != "float32" or not job.accelerate:
        return 0.0
    return math.ldexp(1, 23 - max(126 // (len(job.order) - 1), 40))


def _inverse(normal: Array, precision: float) -> Array:
    """The inverse of a Gram matrix of unit columns, or its pseudo-inverse where rounding hides its rank.

    `precision` is the machine epsilon of the right-hand sides.
    """
    smallest = max(len(normal) * _EPSILON, precision)
    try:
        found: Array = np.linalg.inv(normal)
        if np.linalg.norm(found) * normal.trace() * smallest < 1e-3:  # this bounds the condition number
            return found
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(normal)
    kept = values > smallest * max(values[-1], 0)
    pseudo_inverse: Array = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T
    return pseudo_inverse
