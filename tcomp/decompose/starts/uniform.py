"""Random factor matrices, which are the same on any number of processes."""

from itertools import accumulate

import numpy as np

from tcomp.models.row_distribution import RowDistribution
from tcomp.tensor.arrays import Array, aligned_empty

_DRAWN_AT_ONCE = 1 << 16


def random_factors(distribution: RowDistribution, rank: int, seed: int, dtype: str) -> list[Array]:
    """Return this process's rows of matrices uniform on [0, 1). Every dtype gets the same draws, rounded."""
    factors, step = [], 1 + _DRAWN_AT_ONCE // rank
    for first, rows in zip(accumulate((0, *distribution.shape)), distribution.rows, strict=False):
        factors.append(factor := aligned_empty((len(rows), rank), dtype))
        done = 0
        while done < len(rows):
            start, end = int(rows[done]), np.searchsorted(rows, rows[done] + step)
            # Each number takes one step of the generator, so `advance` can skip the rows of other processes.
            generator = np.random.Generator(np.random.PCG64(seed).advance((first + start) * rank))
            factor[done:end] = generator.random((rows[end - 1] + 1 - start, rank))[rows[done:end] - start]
            done = end
    return factors
