"""The factors that a gradient method starts from. Unlike ALS it needs them on the data's scale."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from tcomp.cp.generalized.job import Job
from tcomp.cp.starts import random_factors
from tcomp.cp.svd_start import svd_factors
from tcomp.formats.arrays import Array

_LEAST_SHARE = 1e-6  # of a column's largest entry; exactly at its bound, an entry could never leave it


def drawn_start(job: Job, rank: int, seed: int, svd: bool) -> list[Array]:
    """Non-negative factors have the best constant model as their mean. Others are that constant plus noise."""
    shape, nonneg, (_, centre, spread, _) = job.data.shape, job.settings.nonneg, job.survey
    if svd:
        factors = [factor.astype(np.float64) for factor in svd_factors(job.data, rank, seed, nonneg, job.options)]
    else:
        factors = random_factors(shape, rank, seed, "float64")
    if len(nonneg) == len(shape):
        mean = np.prod([factor.mean(axis=0) for factor in factors], axis=0)
        return balanced(max(centre, spread, 0) / (rank * mean), factors, nonneg)
    free = [mode for mode in range(len(shape)) if mode not in nonneg]
    weights = np.full(rank, (spread or abs(centre)) / math.sqrt(rank))
    if not svd:
        for mode in free:
            factors[mode] -= 0.5
            factors[mode][:, 0] += 1.5
        weights[0] = math.copysign(max(abs(centre), weights[0]), centre)
    factors[free[0]] *= np.copysign(1, weights)
    return balanced(np.abs(weights) / math.prod(map(_root_mean_square, factors)), factors, nonneg)


def balanced(weights: Array, factors: Sequence[Array], nonneg: Collection[int]) -> list[Array]:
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
