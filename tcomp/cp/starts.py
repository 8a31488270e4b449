"""The factors that a decomposition starts from, and the standard form that it ends in."""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.formats.arrays import Array, aligned_copy, aligned_empty
from tcomp.formats.checks import numeric_array
from tcomp.formats.model import CPModel


def drawn_seed() -> int:
    return secrets.randbits(32)


def model_seed(seed: int, rank: int, start: int) -> int:
    """The seed of one model among many. It does not depend on which others are fitted."""
    return int(np.random.SeedSequence(seed, spawn_key=(rank, start)).generate_state(1)[0])


def random_factors(shape: Sequence[int], rank: int, seed: int, dtype: str) -> list[Array]:
    """Uniform on [0, 1). Every type draws the same numbers."""
    generator, factors = np.random.default_rng(seed), []
    for length in shape:
        drawn = generator.random(out=aligned_empty((length, rank), np.float64))
        factors.append(drawn if drawn.dtype == dtype else aligned_copy(drawn, dtype))
    return factors


def given_model(init: Any, shape: Sequence[int], rank: int) -> CPModel:
    """Factor matrices, or a model of any library, checked and in float64."""
    matrices = getattr(init, "factors", getattr(init, "factor_matrices", init))
    weights = getattr(init, "weights", None)
    if isinstance(init, tuple) and len(init) == 2 and getattr(init[0], "ndim", None) == 1:
        weights, matrices = init
    if isinstance(matrices, str) or not hasattr(matrices, "__len__"):
        raise OperandTypeError(f"init must be a model or a list of factor matrices, not {init!r}")
    if len(matrices) != len(shape):
        raise ShapeError(f"init has {len(matrices)} factors, but the tensor has {len(shape)} modes")
    factors = []
    for mode, (matrix, length) in enumerate(zip(matrices, shape, strict=True)):
        array = numeric_array(matrix, f"factor {mode} of init")
        if array.shape != (length, rank):
            raise ShapeError(f"factor {mode} of init has shape {array.shape}, but it must be {(length, rank)}")
        if array.dtype.kind == "c" or not np.isfinite(array).all():
            raise OperandError(f"factor {mode} of init must be real and finite")
        factors.append(array.astype(np.float64, copy=False))
    weights = np.ones(rank) if weights is None else numeric_array(weights, "the weights of init")
    if weights.shape != (rank,) or weights.dtype.kind == "c" or not np.isfinite(weights).all():
        raise OperandError(f"init must have {rank} real and finite weights")
    return CPModel(weights.astype(np.float64), factors)


def peaking_near_one(factor: Array, dtype: str) -> Array:
    """A copy with each column scaled by a power of two."""
    scale = np.ldexp(1.0, np.frexp(np.abs(factor).max(axis=0))[1] - 1)
    return aligned_copy(factor / scale, dtype)


def standard_form(
    weights: Array, factors: Sequence[Array], norms: Sequence[Array], nonneg: Collection[int] = ()
) -> tuple[Array, list[Array]]:
    """Unit columns with their largest entry positive, the last mode making up the sign, by descending weight.

    `weights` belong to the normalised columns. A dead component gets weight 0 and constant columns.
    A mode in `nonneg` keeps its sign, and leaves the making up to the last mode that is free.
    """
    last = max(set(range(len(factors))) - set(nonneg), default=None)
    order = np.argsort(-np.abs(weights), kind="stable")
    signs, columns = np.where(weights[order] < 0, -1.0, 1.0), []
    for mode, (factor, norm) in enumerate(zip(factors, norms, strict=True)):
        column = factor.take(order, axis=1)
        dead = norm[order] == 0
        column[:, dead] = 1
        sign = signs if mode == last else np.where(column.max(axis=0) >= -column.min(axis=0), 1.0, -1.0)
        column *= (sign / np.where(dead, np.sqrt(len(column)), norm[order])).astype(column.dtype)
        signs = signs * sign
        columns.append(column)
    return np.abs(weights[order]).astype(factors[0].dtype), columns
