"""The update of one mode's factor, for all running models at once."""

from functools import reduce

import numpy as np

from tcomp.cp import solvers
from tcomp.cp.dense_update import dense_update, inverse
from tcomp.cp.factors import Factors, aligned_zeros, column_products, gram
from tcomp.cp.job import Job
from tcomp.cp.native import NativeCall
from tcomp.cp.panels import Panels
from tcomp.formats.arrays import Array

_TASKS_PER_THREAD = 8
_WORTH_A_TASK = 256  # entries of the factor


class Update:
    """`factor` and `mttkrp` have the panel as their first axis. `inner` holds the inner products of their columns."""

    factor: Array
    mttkrp: Array
    inner: Array
    normals: Array | None = None  # of each row, if data is missing

    def __init__(self, job: Job, panels: Panels, mode: int) -> None:
        self._job, self._panels, self._mode, self._resolved = job, panels, mode, job.resolved
        self._shape = panels.count, job.data.shape[mode], panels.width
        self._others = [other for other in range(len(job.order)) if other != mode]
        self._precision = float(np.finfo(job.data.dtype).eps)
        self._least_weight = 1e-3 * job.data.norm or 1.0
        self._normal = np.zeros((panels.count, panels.width, panels.width))

    def __call__(self, state: Factors) -> None:
        unscale = reduce(np.multiply, [state.scales[other] for other in self._others])
        if self.normals is None:
            self._normal[...] = reduce(np.multiply, [state.cosines[other] for other in self._others])
        # Dividing by the old weights keeps the new columns near unit length, far from overflow.
        expected = np.maximum(state.weights, self._least_weight)
        state.measure(self._mode, self._solve(state, unscale, expected))
        state.weights = state.norms[self._mode] * expected

    def _solve(self, state: Factors, unscale: Array, expected: Array) -> Array:
        """Set `factor` to the solution over `expected`, and return its Gram matrix."""
        raise NotImplementedError


class InverseUpdate(Update):
    """All rows share one normal matrix, so the MTTKRP is multiplied by its inverse, a block for each model."""

    def __init__(self, job: Job, panels: Panels, mode: int) -> None:
        super().__init__(job, panels, mode)
        start, self._last = aligned_zeros(self._shape, job.data.dtype), mode == job.order[-1]
        if panels.count == 1:
            self._blocked = dense_update(start[0], self._resolved.threads, self._resolved.target, self._last)
            self.factor, self.mttkrp = self._blocked.factor[None], self._blocked.mttkrp[None]
            self.factor.fill(0)
        else:
            self.factor, self.mttkrp = start, aligned_zeros(self._shape, job.data.dtype)
        self._ridge = job.reg * np.eye(panels.width)
        self._inverses, self._left = np.zeros_like(self._normal), np.zeros(1 + len(panels.table), np.int64)
        tiny = np.array(max(panels.width * np.finfo(np.float64).eps, self._precision))
        self._invert = NativeCall(panels, 1, self._resolved.target, solvers.inverses)
        self._invert.bind(normals=self._normal, inverses=self._inverses, left=self._left, tiny=tiny)

    def _solve(self, state: Factors, unscale: Array, expected: Array) -> Array:
        if self._job.reg:
            self._normal += self._ridge
        self._inverses.fill(0)
        self._invert()
        if count := self._left[0]:
            places = list(self._panels.places.values())
            for block in (places[position].block for position in self._left[1 : 1 + count]):
                self._inverses[block] = inverse(self._normal[block], self._precision)
        right = self._inverses * unscale[:, :, None] * ((unscale > 0) / expected)[:, None, :]
        if self._panels.count == 1:
            new_gram, inner = self._blocked(right[0])
            self.inner = inner[None]
            return new_gram[None]
        np.matmul(self.mttkrp, right.astype(self.factor.dtype, copy=False), out=self.factor)
        if self._last:
            self.inner = column_products(self.mttkrp, self.factor)
        return gram(self.factor)


class RowUpdate(Update):
    """Each row is solved for by itself, since it has its own active set, or its own normal matrix, or both."""

    def __init__(self, job: Job, panels: Panels, mode: int) -> None:
        super().__init__(job, panels, mode)
        dtype, (count, length, width) = job.data.dtype, self._shape
        self.factor, self.mttkrp = aligned_zeros(self._shape, dtype), aligned_zeros(self._shape, dtype)
        self._nonneg, pair_count = mode in job.nonneg, width * (width + 1) // 2
        if job.data.mask is not None:
            self.normals = aligned_zeros((count, length, pair_count), dtype)
        tasks = min(length, self._resolved.threads * _TASKS_PER_THREAD, 1 + self.factor.size // _WORTH_A_TASK)
        variant = dtype, self._nonneg, self.normals is not None
        self._rows = NativeCall(panels, tasks, self._resolved.target, solvers.row_solutions, *variant)
        self._rows.bind(factor=self.factor, mttkrp=self.mttkrp, length=length, pair_count=pair_count)
        self._rows.bind(normals=self._normal if self.normals is None else self.normals)
        self._rows.bind(reg=np.array(job.reg), tiny=np.array(self._precision ** (2 / 3)))

    def __call__(self, state: Factors) -> None:
        """A component that the constraint sets to zero keeps its old column, with weight 0, so that it can return."""
        before = self.factor.copy() if self._nonneg else None
        super().__call__(state)
        if before is not None and (zeroed := self._panels.used & (state.norms[self._mode] == 0)).any():
            np.copyto(self.factor, before, where=zeroed[:, None, :])
            state.measure(self._mode, gram(self.factor))

    def _solve(self, state: Factors, unscale: Array, expected: Array) -> Array:
        self._rows.bind(unscale=np.ascontiguousarray(unscale), shrink=1 / expected, pairs=state.pair_numbers)
        self._rows(self._resolved.threads)
        if self._mode == self._job.order[-1]:
            self.inner = column_products(self.mttkrp, self.factor)
        return gram(self.factor)


def update_for(job: Job, panels: Panels, mode: int) -> Update:
    return (RowUpdate if mode in job.nonneg or job.data.mask is not None else InverseUpdate)(job, panels, mode)
