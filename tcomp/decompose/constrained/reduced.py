"""A job with the same solution that is easier to sweep over, and the way back from its models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.decompose.checkpoint import ByRow, State
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.data.observed import Observed
from tcomp.decompose.data.occupied import Occupied
from tcomp.decompose.job import Job
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_DOMINANT = 0.95  # of the data's sum of squares


class Reduced:
    """Its `job` has no empty slices, unless they affect the model. With biases, it has no dominant mean either.

    Such a mean would hide all else from the start, from the stopping rule and, in float32, from the arithmetic.
    """

    def __init__(self, job: Job, structure: Structure) -> None:
        needs_all_rows = job.several or structure.fixed or any(own.ties_rows for own in structure.constraints)
        self._occupied = Occupied(job.data, job.data) if needs_all_rows else job.occupied
        data, self._mean, self._has_biases = self._occupied.data, 0.0, structure.bias
        if structure.bias and (mean := _dominant_mean(data)):
            data, self._mean = _less(data, mean, job.budget), mean
        self.job = job if data is job.data else replace(job, data=data)
        self.kept: Any = slice(None)  # among the owned rows of all modes
        if self._occupied.rows:
            firsts = np.cumsum((0, *job.ownership.owned))
            self.kept = np.concatenate(
                [own.astype(np.int64) + first for own, first in zip(self._occupied.rows, firsts, strict=False)]
            )

    def restricted(self, factors: Sequence[Array]) -> Sequence[Array]:
        return self._occupied.restricted(factors)

    def restored(self, weights: Array, factors: list[Array], rank: int) -> list[Array]:
        """Return the unit columns for the whole data, and change `weights` to suit them."""
        whole, ownership = list(self._occupied.expanded(factors)), self.job.ownership
        if self._occupied.rows and self._has_biases:
            for mode, (factor, length) in enumerate(zip(whole, ownership.shape, strict=True)):
                constant = [column for column in range(rank, factor.shape[1]) if column != rank + mode]
                factor[:, constant] = 1 / math.sqrt(length)
                weights[:, constant] *= math.sqrt(length / ownership.group.sum(ownership.owned[mode]))
        if self._mean:
            weights[:, -1] += self._mean * self.job.data.scale * math.sqrt(math.prod(ownership.shape))
        return whole

    def with_all_rows(self, state: State) -> State:
        def widened(rows: Array) -> ByRow:
            whole = np.zeros((*rows.shape[:-2], sum(self._occupied.whole.ownership.owned), rows.shape[-1]), rows.dtype)
            whole[..., self.kept, :] = rows
            return ByRow(whole)

        if not self._occupied.rows:
            return state
        return {name: widened(saved.array) if isinstance(saved, ByRow) else saved for name, saved in state.items()}


def _dominant_mean(data: Observed) -> float:
    """Return the observed cells' mean if it is nearly all of the data, or else 0. All processes round it alike."""
    if data.is_sparse and data.mask is None:
        return 0.0
    values = data.values.values if isinstance(data.values, SparseTensor) else data.values
    cells = data.observed_share * math.prod(data.ownership.shape)
    mean = data.group.sum(float(values.sum(dtype=np.float64))) / cells
    is_dominant = mean * mean * cells > _DOMINANT * data.norm**2
    return data.group.broadcast(float(np.array(f"{mean:.7g}", data.dtype)) if is_dominant else 0.0)


def _less(data: Observed, mean: float, budget: Budget) -> Observed:
    tensor, weights = data.values, data.mask.values if isinstance(data.mask, SparseTensor) else data.mask
    values = tensor.values if isinstance(tensor, SparseTensor) else tensor
    budget.hold(values.size * np.dtype(data.dtype).itemsize, "a copy of the values without their mean")
    centred = np.multiply(1 if weights is None else weights, -mean, out=np.empty_like(values, data.dtype))
    centred += values
    return replace(data, values=tensor.with_values(centred) if isinstance(tensor, SparseTensor) else centred)
