"""The dense half of an ALS update: solve the normal equations, and form the new Gram matrix, in one blocked pass."""

import numpy as np

from tcomp.formats.arrays import Array
from tcomp.runtime import pool

_BLOCK_BYTES = 1 << 17  # a block stays in L2 between its solve and its Gram matrix
_BLOCKS_PER_TASK = 4
_TASKS_PER_THREAD = 4
_EPSILON = float(np.finfo(np.float64).eps)


def inverse(normal: Array, precision: float) -> Array:
    """The inverse of a Gram matrix with a unit diagonal, or its pseudo-inverse where rounding hides its rank.

    `precision` is the machine epsilon of the right-hand sides.
    """
    smallest = max(len(normal) * _EPSILON, precision)
    try:
        lower = np.linalg.inv(np.linalg.cholesky(normal))
        found: Array = lower.T @ lower
        if found.trace() * normal.trace() * smallest < 1e-3:  # the traces bound the condition number
            return found
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(normal)
    kept = values > smallest * max(values[-1], 0)
    found = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T
    return found


def multiply_in_place(rows: Array, right: Array, threads: int, with_inner: bool = False) -> tuple[Array, Array]:
    """Replace `rows` by `rows @ right`. Return the new Gram matrix, and each old column's inner product with the new."""
    rank = rows.shape[1]
    block = max(_BLOCK_BYTES // (rank * rows.itemsize), 64)
    tasks = min(-(-len(rows) // (block * _BLOCKS_PER_TASK)), threads * _TASKS_PER_THREAD)
    grams, inners = np.zeros((tasks, rank, rank)), np.zeros((tasks, rank))
    right = right.astype(rows.dtype)

    def task(number: int) -> None:
        stop = len(rows) * (number + 1) // tasks
        for start in range(len(rows) * number // tasks, stop, block):
            old = rows[start : min(start + block, stop)]
            new = old @ right
            wide = new.astype(np.float64, copy=False)
            grams[number] += wide.T @ wide
            if with_inner:
                inners[number] += np.einsum("ir,ir->r", old, wide)
            old[...] = new

    if tasks == 1:
        task(0)
    else:
        pool.run_python(task, tasks, threads)
    return grams.sum(axis=0), inners.sum(axis=0)
