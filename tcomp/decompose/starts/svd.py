"""Initial factors from the leading left singular vectors of each unfolding, which is never formed."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tcomp.api.functions import evaluate
from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget, entry_bytes, sorting_bytes
from tcomp.decompose.data.observed import Observed, storage_order
from tcomp.decompose.data.occupied import Occupied
from tcomp.decompose.distributed.fibres import whole_fibres
from tcomp.decompose.starts.uniform import random_factors
from tcomp.runtime.blas import blas_threads
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_SPARE_COLUMNS = 8
_POWER_STEPS = 4
_ROWS_AT_ONCE = 1 << 13
_WORTH_THREADS = 1 << 20  # A QR factorisation gets several threads if its matrix has more entries than this.
_COLUMNS_AT_ONCE = 8  # With a fixed width, one program serves every rank and intermediates stay small.
_NOISE = 100  # Eigenvalues below this many epsilons of the largest belong to the null space.


def svd_factors(
    data: Observed, rank: int, seed: int, nonneg: Collection[int], options: Options, budget: Budget
) -> list[Array]:
    """Use randomised subspace iteration. Columns beyond an unfolding's rank stay random.

    Every process holds the whole subspace of one mode at a time.
    """
    group, ownership, generator = data.group, data.ownership, np.random.default_rng(seed)
    occupied = Occupied.of(data, budget) if group.size == 1 else Occupied(data, data)
    needed = sum(data.shape) * rank * np.dtype(data.dtype).itemsize + _working_bytes(occupied.data, rank)
    budget.check(needed, "init='svd'", "raise memory_limit, or start at random")
    factors = random_factors(data.ownership.distribution, rank, seed, data.dtype)
    for mode, factor in enumerate(factors):
        rows = occupied.rows[mode] if occupied.rows else np.arange(ownership.shape[mode])
        sketch = _sketch(generator, ownership.shape[mode], rows, rank)
        leading = _leading_vectors(occupied.data, mode, sketch, rank, options)
        if group.size > 1:
            leading, rows = leading[ownership.distribution.rows[mode]], np.arange(len(factor))
        columns = slice(leading.shape[1])
        factor[:, columns] = 0
        factor[rows, columns] = np.abs(leading) if mode in nonneg else leading
    return factors


def _working_bytes(data: Observed, rank: int) -> int:
    """Estimate the bytes of the subspace, of QR's copies of it, and of the tensor's product with a block of it."""
    tensor, block = data.values, _COLUMNS_AT_ONCE * np.dtype(data.dtype).itemsize
    longest = max(data.ownership.shape if data.group.size > 1 else data.shape)
    subspaces = longest * (5 * 8 * min(rank + _SPARE_COLUMNS, longest) + 3 * block)
    if isinstance(tensor, SparseTensor):
        return subspaces + sorting_bytes(tensor) + entry_bytes(tensor) + 2 * block * tensor.nnz
    return subspaces + tensor.nbytes + 2 * block * tensor.size // max(min(data.shape), 1)


def _sketch(generator: np.random.Generator, length: int, rows: Array, rank: int) -> Array:
    """Return some rows of a Gaussian matrix. All are drawn, so that leaving out empty slices changes nothing."""
    width, parts = min(rank + _SPARE_COLUMNS, length), []
    for start in range(0, length, _ROWS_AT_ONCE):
        drawn = generator.standard_normal((min(_ROWS_AT_ONCE, length - start), width))
        parts.append(drawn[rows[slice(*rows.searchsorted((start, start + _ROWS_AT_ONCE)))] - start])
    return np.concatenate(parts)


def _leading_vectors(data: Observed, mode: int, image: Array, rank: int, options: Options) -> Array:
    if (group := data.group).size > 1:
        indices = list(data.ownership.indices.values())
        data = replace(data, values=whole_fibres(data.values, indices, data.ownership.shape, mode, group))
    elif isinstance(data.values, SparseTensor):  # Use a new tensor, so that this mode's packed copies are freed.
        data = replace(data, values=SparseTensor._of(data.values._entries))
    if not (length := data.shape[mode]):
        return image[:, :0]
    for _ in range(_POWER_STEPS if image.shape[1] < length else 1):
        with blas_threads(resolve(options, 1).threads if image.size > _WORTH_THREADS else 1):
            basis = np.linalg.qr(image)[0]
        image = group.sum(_gram_times(data, mode, basis, options))
    values, vectors = group.broadcast(np.linalg.eigh(basis.T @ image))
    kept = np.flatnonzero(values > _NOISE * np.finfo(data.dtype).eps * values[-1])[::-1][:rank]
    leading: Array = basis @ vectors[:, kept]
    return leading


def _gram_times(data: Observed, mode: int, basis: Array, options: Options) -> Array:
    """Return X(n) X(n)' times `basis`, where X(n) is the unfolding along `mode`."""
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
        columns = slice(first, first + _COLUMNS_AT_ONCE)
        count = basis[:, columns].shape[1]
        block[:, :count] = basis[:, columns]
        image[:, columns] = evaluate(source, {"T": tensor, "Q": block}, **chosen)[:, :count]
    return image
