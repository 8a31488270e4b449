"""A start from the leading left singular vectors of each unfolding, found without forming it."""

from collections.abc import Collection

import numpy as np

from tcomp.api.functions import evaluate
from tcomp.api.options import Options
from tcomp.cp.observed import Observed, storage_order
from tcomp.cp.starts import random_factors
from tcomp.formats.arrays import Array
from tcomp.formats.tensor import SparseTensor

_SPARE_COLUMNS = 8
_POWER_STEPS = 4
_COLUMNS_AT_ONCE = 8  # a program of one width serves every rank, and keeps any intermediate small
_NOISE = 100  # times the type's precision; smaller eigenvalues belong to the null space


def svd_factors(data: Observed, rank: int, seed: int, nonneg: Collection[int], options: Options) -> list[Array]:
    """Randomised subspace iteration. Columns past an unfolding's rank stay random."""
    factors = random_factors(data.shares.spread, rank, seed, data.dtype)
    generator = np.random.default_rng(seed)
    for mode, factor in enumerate(factors):
        image = generator.standard_normal((len(factor), min(rank + _SPARE_COLUMNS, len(factor))))
        for _ in range(_POWER_STEPS if image.shape[1] < len(factor) else 1):
            basis = np.linalg.qr(image)[0]
            image = _gram_times(data, mode, basis, options)
        values, vectors = np.linalg.eigh(basis.T @ image)
        kept = np.flatnonzero(values > _NOISE * np.finfo(data.dtype).eps * values[-1])[::-1][:rank]
        leading = basis @ vectors[:, kept]
        factor[:, : len(kept)] = np.abs(leading) if mode in nonneg else leading
    return factors


def _gram_times(data: Observed, mode: int, basis: Array, options: Options) -> Array:
    """X(n) X(n)' times `basis`, for the unfolding X(n)."""
    tensor, axes = data.values, tuple(range(len(data.shape)))
    if not isinstance(tensor, SparseTensor):
        tensor = tensor.transpose(axes := storage_order(tensor))

    def access(row: str) -> str:
        return f"T({','.join(row if axis == mode else f'i{axis}' for axis in axes)})"

    others = "".join(f"i{axis}," for axis in axes if axis != mode)
    source = f"P({others}r) = {access('j')} * Q(j,r); Y(i,r) = {access('i')} * P({others}r)"
    image, block = np.empty_like(basis), np.zeros((len(basis), _COLUMNS_AT_ONCE), data.dtype)
    chosen: Options = {**options, "dtype": data.dtype, "plan": None, "formats": {"Y": "dense"}}
    for first in range(0, basis.shape[1], _COLUMNS_AT_ONCE):
        part = basis[:, first : first + _COLUMNS_AT_ONCE]
        block[:, : part.shape[1]] = part
        image[:, first : first + _COLUMNS_AT_ONCE] = evaluate(source, {"T": tensor, "Q": block}, **chosen)[
            :, : part.shape[1]
        ]
    return image
