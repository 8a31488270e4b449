"""The factors that a gradient method starts from. Unlike ALS it needs them on the data's scale."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from tcomp.cp.generalized.job import Job
from tcomp.cp.generalized.survey import Survey
from tcomp.cp.starts import random_factors
from tcomp.cp.svd_start import svd_factors
from tcomp.errors import OperandError
from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel

_LEAST_SHARE = 1e-6  # of the largest; at exactly 0, a bounded entry or a whole component has no slope to leave by
_LEAST_NOISE = 0.01  # of the constant


def drawn_start(job: Job, rank: int, seed: int, svd: bool) -> list[Array]:
    shape, nonneg, survey = job.data.shape, job.settings.nonneg, job.survey
    if svd:
        factors = [factor.astype(np.float64) for factor in svd_factors(job.data, rank, seed, nonneg, job.options)]
    else:
        factors = random_factors(shape, rank, seed, "float64")
    # Where it can, a start shares the data's sign. Noise would first shrink to nothing, and Adam may stop there.
    signed = survey.takes_negatives and (svd or survey.has_link or not _mostly_positive(job.cells.values))
    if not signed:
        if not svd:  # in a very sparse tensor, an even start would be next to nothing at every entry
            factors = [factor * share[:, None] for factor, share in zip(factors, job.cells.activity, strict=True)]
        return _with_mean(max(survey.centre, 0) or survey.spread, factors, nonneg)
    if not svd:
        factors = [factor if mode in nonneg else factor - 0.5 for mode, factor in enumerate(factors)]
    return _around_constant(survey, factors, nonneg, svd)


def _mostly_positive(values: Array) -> bool:
    return bool(2 * values.sum(dtype=np.float64) >= np.abs(values).sum(dtype=np.float64))


def _with_mean(mean: float, factors: list[Array], nonneg: Collection[int]) -> list[Array]:
    """Positive components that share the mean equally."""
    means = np.prod([factor.mean(axis=0) for factor in factors], axis=0)
    return _balanced(mean / (len(means) * means), factors, nonneg)


def _around_constant(survey: Survey, factors: list[Array], nonneg: Collection[int], svd: bool) -> list[Array]:
    """The first component stands for the best constant, and the others for about as much noise as that tolerates."""
    level, rank = abs(survey.centre), factors[0].shape[1]
    noise = max(survey.spread, _LEAST_NOISE * level)
    if survey.has_link or not svd:  # under a log link, a constant that varied by half would be out by powers of ten
        for factor in factors:
            factor[:, 0] = 1 + factor[:, 0] * (noise / (level + noise or 1))
    weights = np.full(rank, noise / math.sqrt(rank))
    weights[0] = math.copysign(max(level, weights[0]), survey.centre)
    sizes = np.prod([_root_mean_square(factor) for factor in factors], axis=0)
    if survey.has_link and svd:  # and singular vectors can have peaks far above their other entries
        sizes[1:] = math.prod(np.abs(factor[:, 1:]).max(axis=0) for factor in factors)
    return _balanced(weights / sizes, factors, nonneg)


def given_start(model: CPModel, nonneg: Collection[int]) -> list[Array]:
    sizes = np.abs(model.weights) * math.prod(map(_root_mean_square, model.factors))
    if not sizes.any():
        raise OperandError("init is 0 everywhere, where no gradient leads away; give another, or leave it out")
    least = _LEAST_SHARE * np.abs(model.weights).max()
    return _balanced(np.where(model.weights, model.weights, least), model.factors, nonneg)


def _balanced(weights: Array, factors: Sequence[Array], nonneg: Collection[int]) -> list[Array]:
    """The same model within its bounds, with entries of one size in all modes and no weights."""
    signed = min(set(range(len(factors))) - set(nonneg), default=0)
    factors = [factor * np.sign(weights) if mode == signed else factor for mode, factor in enumerate(factors)]
    factors = [
        np.maximum(factor, _LEAST_SHARE * np.abs(factor).max(axis=0)) if mode in nonneg else factor
        for mode, factor in enumerate(factors)
    ]
    sizes = np.array([_root_mean_square(factor) for factor in factors])
    even = (np.vstack([np.abs(weights), sizes]) ** (1 / len(factors))).prod(axis=0)
    return [factor * (even / np.where(size, size, 1)) for factor, size in zip(factors, sizes, strict=True)]


def _root_mean_square(factor: Array) -> Array:
    return np.asarray(np.linalg.norm(factor, axis=0) / math.sqrt(len(factor)))
