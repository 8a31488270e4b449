"""From a method's factors to the CP model that the user gets."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.decompose.job import Job
from tcomp.decompose.method import Run
from tcomp.errors import OperandError
from tcomp.models.constraints import Constraints
from tcomp.models.cp import CPModel
from tcomp.processes.helpers import CHUNK, by_chunks
from tcomp.tensor.arrays import Array


def cp_model(job: Job, run: Run, weights: Array, factors: Sequence[Array], norms: Array, **fields: Any) -> CPModel:
    """Build the model. `weights` apply to the columns divided by `norms`; `fields` are the method's own fields."""
    weights, columns = _standard_form(weights, factors, norms, job.data.ownership, job.nonneg)
    constraints = tuple(Constraints(nonneg=mode in job.nonneg) for mode in range(len(factors)))
    return described_model(job, run, weights, columns, _constraints=constraints if job.nonneg else (), **fields)


def described_model(job: Job, run: Run, weights: Array, columns: Sequence[Array], **fields: Any) -> CPModel:
    """Give finished weights and factors the record of their run."""
    fields |= record(job, run) | {
        "reg": job.reg,
        "_absent": job.absent,
        "_init": job.init if isinstance(job.init, str) else None,
    }
    factors = [factor.astype(job.data.dtype, copy=False) for factor in columns]
    return CPModel(narrowed(weights, job.data.dtype), factors, **fields)


def record(job: Job, run: Run) -> dict[str, Any]:
    """Return the fields that every model has."""
    loss, fit, _ = run.history[-1]
    fields = {"loss": loss, "fit": fit, "converged": run.converged, "seed": run.seed, "history": tuple(run.history)}
    return fields | {"labels": job.labels, "_distribution": job.ownership.model_distribution}


def narrowed(weights: Array, dtype: str) -> Array:
    if np.abs(weights).max() > np.finfo(dtype).max:
        raise OperandError(f"the model's weights are past the range of {dtype}; use dtype='float64'")
    return weights.astype(dtype)


def _standard_form(
    weights: Array,
    factors: Sequence[Array],
    norms: Array,
    ownership: RowOwnership,
    nonneg: Collection[int],
) -> tuple[Array, list[Array]]:
    """Normalise the columns, make each one's largest entry positive, and sort the components by descending weight.

    `weights` apply to the normalised columns. A dead component gets weight 0 and constant columns.
    The last mode that is not in `nonneg` absorbs the changes of sign, so the model's values stay the same.
    """
    last = max(set(range(len(factors))) - set(nonneg), default=None)
    order = np.argsort(-np.abs(weights), kind="stable")
    signs, columns = np.where(weights[order] < 0, -1.0, 1.0), []
    for mode, (factor, norm) in enumerate(zip(factors, norms, strict=True)):
        dead = norm[order] == 0
        highest, lowest = ownership.group.max(_extremes(factor))[:, order]
        sign = signs if mode == last else np.where(dead | (highest >= lowest), 1.0, -1.0)
        scales = sign / np.where(dead, np.sqrt(ownership.shape[mode]), norm[order])
        columns.append(_rearranged(factor, order, dead, scales.astype(factor.dtype)))
        signs = signs * sign
    return np.abs(weights[order]), columns


def _extremes(factor: Array) -> Array:
    """Return how far each column reaches above 0, and how far below."""

    def extremes(rows: slice) -> list[Array]:
        return [factor[rows].max(axis=0, initial=0), -factor[rows].min(axis=0, initial=0)]

    return np.asarray(np.max(by_chunks(extremes, len(factor), _rows_in_cache(factor)), axis=0))


def _rearranged(factor: Array, order: Array, dead: Array, scales: Array) -> Array:
    found = np.empty(factor.shape, factor.dtype)

    def fill(rows: slice) -> None:
        part = factor[rows].take(order, 1, found[rows], "clip")
        part[:, dead] = 1
        part *= scales

    by_chunks(fill, len(factor), _rows_in_cache(factor))
    return found


def _rows_in_cache(factor: Array) -> int:
    return 1 + CHUNK // int(factor.shape[1])
