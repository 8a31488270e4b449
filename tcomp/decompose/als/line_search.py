"""Extrapolation along the last ALS step, kept for each model whose error it lowers."""

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.layout import PanelLayout
from tcomp.decompose.als.state import AlsFactors, column_products, reciprocal
from tcomp.decompose.job import Job
from tcomp.tensor.arrays import Array, aligned_zeros


class LineSearch:
    """The step is Bro's: at iteration n, the cube root of n times the ALS step. Trying it costs one more MTTKRP."""

    def __init__(self, job: Job, layout: PanelLayout, state: AlsFactors, options: Options) -> None:
        self._job, self._state, self._size = job, state, job.data.norm or 1.0
        self._trial = trial = AlsFactors(job.active, state.panels, job.machine)
        first = job.order[0]
        self._products = layout.writer(job, trial).products(first, options | {"plan": None})
        self._mttkrp = aligned_zeros(trial.matrices[first].shape, job.data.dtype)
        self._normals = aligned_zeros(trial.pairs[first].shape, job.data.dtype) if trial.pairs else None
        results = {name: array for name, array in (("M", self._mttkrp), ("N", self._normals)) if array is not None}
        self._out = {f"{name}{first}": layout.operand(array) for name, array in results.items()}
        self._exchanges = [trial.exchange(array, [first]) for array in results.values()]

    def _point(self, mode: int, multiple: Array | float) -> Array:
        """Return a multiple of one mode's normalised columns. The mode updated last also carries the weights."""
        scales = reciprocal(self._state.norms[mode]) * multiple
        if mode == self._job.order[-1]:
            scales *= self._state.weights / self._size
        point: Array = self._state.matrices[mode] * scales[:, None, :].astype(self._job.data.dtype)
        return point

    def begin(self, iterations: Array) -> None:
        """Record the old factors' part of the trial point before a sweep. `iterations` has each model's count."""
        self._steps = self._state.panels.spread(np.cbrt(iterations))
        for mode, matrix in enumerate(self._trial.matrices):
            matrix[...] = self._point(mode, 1 - self._steps)

    def finish(self, squared_errors: Array) -> Array:
        """Complete the trial point after the sweep, keep it where it is better, and return the squared errors."""
        state, trial, first = self._state, self._trial, self._job.order[0]
        for mode, matrix in enumerate(trial.matrices):
            matrix += self._point(mode, self._steps)
            if mode in self._job.nonneg:
                np.maximum(matrix, 0, out=matrix)
            trial.measure(mode)
        trial.refresh()
        trial.weights[...] = trial.norms.prod(axis=0) * self._size
        self._products(out=self._out)
        for exchange in self._exchanges:
            exchange.fold()
        inner = trial.group.sum(column_products(trial.own(first, self._mttkrp), trial.owned[first]))
        tried = trial.squared_errors(first, inner, self._normals)
        # Reject a step that zeroes a column, which could never recover, and a step of 1, which changes only rounding.
        lost = (trial.weights == 0) & (state.weights > 0)
        better = (tried < squared_errors) & (state.panels.totals(lost | (self._steps == 1)) == 0)
        kept = state.panels.spread(better)
        if kept.any():
            moved = (kept & (trial.weights > 0))[:, None, :]
            for mode, matrix in enumerate(state.matrices):
                np.copyto(matrix, trial.matrices[mode], where=moved)
                state.measure(mode)
                state.keep_in_range(mode)
            np.copyto(state.weights, trial.weights, where=kept)
            state.refresh()
        return np.where(better, tried, squared_errors)
