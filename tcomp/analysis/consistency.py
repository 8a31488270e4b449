"""Core consistency (Bro and Kiers): how close the best Tucker core for a CP model's factors is to the identity.

The core that fits the data best, given the factors, is the identity plus the core that fits the residual best. That
second core is found in orthonormal bases of the factors, so it is no longer than the data in any mode.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, Unpack

import numpy as np

from tcomp.analysis.evidence import Evidence, Tensor
from tcomp.api.options import Options
from tcomp.errors import LimitError
from tcomp.models.cp import CPModel
from tcomp.models.foreign import as_model
from tcomp.tensor.arrays import Array

_LARGEST_CORE = 1 << 24  # entries
_MOST_STEPS = 200


def core_consistency(
    X: Any, model: Any, *, mask: Any = None, absent: Literal["zero", "missing"] = "zero", **options: Unpack[Options]
) -> float:
    """Return 100 if the data has the model's multilinear structure, and near or below 0 if the rank is too high.

    Give `mask` and `absent` as they were given to the decomposition. Dead components are left out.
    """
    return consistency(Evidence.of(X, mask, absent, options), as_model(model))


def consistency(data: Evidence, model: CPModel) -> float:
    live = data.components(model)
    if not (rank := len(live.weights)):
        return math.nan
    if (entries := math.prod(min(length, rank) for length in data.shape)) > _LARGEST_CORE:
        raise LimitError(f"core consistency at rank {rank} needs {entries:,} entries; the limit is {_LARGEST_CORE:,}")
    factors = [factor * np.abs(live.weights) ** (1 / len(data.shape)) for factor in live.factors]
    factors[0] *= np.sign(live.weights)
    noise = 8 * rank * float(np.finfo(np.result_type(np.float32, *model.factors)).eps)
    # Weighting rows by their known cells keeps the bases nearly orthonormal over those cells, so few steps are needed.
    counts = [1.0 if data.known is None else data.squares_by_slice(data.known, mode) for mode in range(len(factors))]
    pairs = [_basis(factor, count, noise) for factor, count in zip(factors, counts, strict=True)]
    bases, lengths = [basis for basis, _ in pairs], [length for _, length in pairs]
    if not all(map(len, lengths)):  # the model is zero wherever the data is known
        return math.nan
    if data.known is None:
        core = data.project(data.values, bases) - _model_core(factors, bases)
    else:
        core = _fit_known_cells(data, data.residual(live), bases)
    return 100 * (1 - float(np.sum((core / reduce(np.multiply.outer, lengths)) ** 2)) / rank)


def _basis(factor: Array, counts: Array | float, noise: float) -> tuple[Array, Array]:
    """Return the left singular vectors, orthonormal when rows are weighted by `counts`, and the singular values."""
    roots = np.sqrt(counts).reshape(-1, 1)
    vectors, lengths, _ = np.linalg.svd(factor * roots, full_matrices=False)
    kept = np.count_nonzero(lengths > noise * lengths[0])
    return vectors[:, :kept] / np.where(roots, roots, 1), lengths[:kept]


def _model_core(factors: Sequence[Array], bases: Sequence[Array]) -> Array:
    coordinates = [basis.T @ factor for factor, basis in zip(factors, bases, strict=True)]
    return CPModel(np.ones(factors[0].shape[1]), coordinates).todense()


def _fit_known_cells(data: Evidence, residual: Tensor, bases: Sequence[Array]) -> Array:
    """Fit a core to the known cells by conjugate gradients. Imputing the rest from the model would bias the score."""
    from scipy.sparse.linalg import LinearOperator, cg

    target = data.project(residual, bases)

    def normal_equations(core: Array) -> Array:
        return data.project(data.expand(core.reshape(target.shape), bases), bases).ravel()

    operator = LinearOperator((target.size, target.size), normal_equations, dtype=np.float64)
    core, unfinished = cg(operator, target.ravel(), rtol=1e-6, maxiter=_MOST_STEPS)
    if unfinished:
        raise LimitError(f"the known cells do not settle a core of {target.size:,} entries in {_MOST_STEPS} steps")
    return np.reshape(core, target.shape)
