"""The initial factors of a gradient method, which unlike those of ALS must be on the data's scale."""

import math
from collections.abc import Sequence

import numpy as np

from tcomp.decompose.arguments import Start
from tcomp.decompose.gcp.criterion import Criterion
from tcomp.decompose.gcp.strata import Cells
from tcomp.decompose.gcp.survey import Survey
from tcomp.decompose.job import Job
from tcomp.decompose.starts.initial import peaks
from tcomp.errors import OperandError
from tcomp.tensor.arrays import Array

_LEAST_SHARE = 1e-6  # of the largest value; a non-negative entry or a whole component at 0 would have no gradient
_LEAST_NOISE = 0.01  # relative to the best constant model


def scaled_start(criterion: Criterion, factors: list[Array]) -> list[Array]:
    job, survey = criterion.job, criterion.survey
    if not isinstance(job.init, str):
        return _given_start(job, job.init)
    nonneg, svd = job.nonneg, job.init == "svd"
    # Positive data gets a positive start if possible. A signed one first shrinks towards 0, where Adam may stop.
    signed = survey.takes_negatives and (svd or survey.has_link or not _mostly_positive(criterion.cells))
    if not signed:
        if not svd:  # In a very sparse tensor, uniform rows would make the model almost 0 at every entry.
            factors = [factor * share for factor, share in zip(factors, criterion.activity, strict=True)]
        return _with_mean(job, max(survey.centre, 0) or survey.spread, factors)
    if not svd:
        factors = [factor if mode in nonneg else factor - 0.5 for mode, factor in enumerate(factors)]
    return _around_constant(job, survey, factors, svd)


def _mostly_positive(cells: Cells) -> bool:
    sums = [each.sum(dtype=np.float64) for each in (cells.values, np.abs(cells.values))]
    total, size = cells.group.sum(np.array(sums))
    return bool(2 * total >= size)


def _with_mean(job: Job, mean: float, factors: list[Array]) -> list[Array]:
    """Scale positive factors so that the model has this mean, and each component contributes equally to it."""
    means = _column_means(job, factors).prod(axis=0)
    return balanced(job, mean / (len(means) * means), factors)


def _around_constant(job: Job, survey: Survey, factors: list[Array], svd: bool) -> list[Array]:
    """Make the first component about the best constant model, and the others noise of the size of `spread`."""
    level, rank = abs(survey.centre), factors[0].shape[1]
    noise = max(survey.spread, _LEAST_NOISE * level)
    if survey.has_link or not svd:  # Keep it nearly constant, since a log link magnifies any variation.
        for factor in factors:
            factor[:, 0] = 1 + factor[:, 0] * (noise / (level + noise or 1))
    weights = np.full(rank, noise / math.sqrt(rank))
    weights[0] = math.copysign(max(level, weights[0]), survey.centre)
    sizes = _root_mean_squares(job, factors).prod(axis=0)
    if survey.has_link and svd:  # Singular vectors can have tall peaks, which a link would magnify too.
        sizes[1:] = math.prod(peaks(factor[:, 1:], job.data.group) for factor in factors)
    return balanced(job, weights / sizes, factors)


def _given_start(job: Job, model: Start) -> list[Array]:
    sizes = np.abs(model.weights) * _root_mean_squares(job, model.factors).prod(axis=0)
    if not sizes.any():
        raise OperandError("init is 0 everywhere, where no gradient leads away; give another, or leave it out")
    least = _LEAST_SHARE * np.abs(model.weights).max()
    return balanced(job, np.where(model.weights, model.weights, least), model.factors)


def balanced(job: Job, weights: Array, factors: Sequence[Array]) -> list[Array]:
    """Absorb the weights, raise non-negative modes above 0, and give a component equal entry sizes in all modes."""
    nonneg = job.nonneg
    signed = min(set(range(len(factors))) - set(nonneg), default=0)
    factors = [factor * np.sign(weights) if mode == signed else factor for mode, factor in enumerate(factors)]
    factors = [
        np.maximum(factor, _LEAST_SHARE * peaks(factor, job.data.group)) if mode in nonneg else factor
        for mode, factor in enumerate(factors)
    ]
    sizes = _root_mean_squares(job, factors)
    even = (np.vstack([np.abs(weights), sizes]) ** (1 / len(factors))).prod(axis=0)
    return [factor * (even / np.where(size, size, 1)) for factor, size in zip(factors, sizes, strict=True)]


def _column_means(job: Job, factors: Sequence[Array]) -> Array:
    """Return each mode's column means, over the rows of all processes."""
    sums = job.data.group.sum(np.array([factor.sum(axis=0) for factor in factors]))
    return np.asarray(sums / np.c_[list(job.data.ownership.shape)])


def _root_mean_squares(job: Job, factors: Sequence[Array]) -> Array:
    return np.asarray(np.sqrt(_column_means(job, [factor * factor for factor in factors])))
