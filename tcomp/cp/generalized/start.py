"""The factors that a gradient method starts from. Unlike ALS it needs them on the data's scale."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from tcomp.cp.generalized.job import Job
from tcomp.cp.starts import random_factors
from tcomp.cp.svd_start import svd_factors
from tcomp.errors import OperandError
from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel

_LEAST_SHARE = 1e-6  # of the largest; at exactly 0, a bounded entry or a whole component has no slope to leave by
_LEAST_NOISE = 0.01  # of the constant


def drawn_start(job: Job, rank: int, seed: int, svd: bool) -> list[Array]:
    """Non-negative factors have the best constant model as their mean. Others are that constant plus noise."""
    shape, nonneg, centre, spread = job.data.shape, job.settings.nonneg, job.survey.centre, job.survey.spread
    if svd:
        factors = [factor.astype(np.float64) for factor in svd_factors(job.data, rank, seed, nonneg, job.options)]
    else:
        factors = random_factors(shape, rank, seed, "float64")
    if not job.survey.takes_negatives:
        if not svd:  # in a very sparse tensor, an even start would be next to nothing at every entry
            factors = [factor * share[:, None] for factor, share in zip(factors, job.cells.activity, strict=True)]
        mean = np.prod([factor.mean(axis=0) for factor in factors], axis=0)
        return _balanced(max(centre, spread) / (rank * mean), factors, nonneg)
    noise = max(spread, _LEAST_NOISE * abs(centre))
    weights = np.full(rank, noise / math.sqrt(rank))
    if not svd:
        for mode, factor in enumerate(factors):
            factor -= 0 if mode in nonneg else 0.5
            # Under a log link, a large constant that varied by a half would put the mean out by powers of ten.
            factor[:, 0] = 1 + factor[:, 0] * (noise / (abs(centre) + noise or 1))
    weights[0] = math.copysign(max(abs(centre), weights[0]), centre)
    return _balanced(weights / math.prod(map(_root_mean_square, factors)), factors, nonneg)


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
