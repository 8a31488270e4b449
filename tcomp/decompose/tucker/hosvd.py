"""The sequentially truncated HOSVD of a dense array (Vannieuwenhoven, Vandebril and Meerbergen)."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Observed, storage_order
from tcomp.decompose.distributed.fibres import longest_other, slab
from tcomp.decompose.tucker.subspace import Unfolding, is_short, leading_vectors, orthonormal, spectrum
from tcomp.tensor.arrays import Array

_KRYLOV_STEPS = 3
_ADVICE = "give the ranks, and init='random'"
_NOISE = 8 * float(np.finfo(np.float64).eps)  # of the largest squared singular value


def hosvd(data: Observed, ranks: Sequence[int], allowed: float, seed: int, budget: Budget) -> list[Array]:
    """Return the owned rows of factors of these ranks, or of the narrowest that leave an `allowed` squared error."""
    tensor, ownership, group, generator = (
        cast(Array, data.values),
        data.ownership,
        data.group,
        np.random.default_rng(seed),
    )
    axes, factors = group.broadcast(storage_order(tensor)), dict[int, Array]()
    left, shape = tensor.transpose(axes), [ownership.shape[mode] for mode in axes]
    indices = [ownership.indices.get(mode, np.arange(0)) for mode in axes]
    budget = budget.only(-group.max(-budget.left))  # All the processes must give up together.
    for mode in axes:
        length, width = shape[0], math.prod(shape[1:])
        cells = length * width // group.size
        held = cells * tensor.itemsize * (bool(factors) + 3 * (group.size > 1))
        # The partial Gram matrices take up to a byte for each entry, and a tolerance needs all the eigenvectors.
        budget.check(held + cells + (0 if ranks else 32 * min(length, width) ** 2), "the HOSVD", _ADVICE)
        # The processes share the longer side of the unfolding.
        cut = longest_other(shape, 0) if (is_short(length, width) if ranks else length <= width) else 0
        left, share = slab(left, indices, shape, cut, group), np.array(group.even_share(shape[cut]), np.int64)
        matrix = left.reshape(len(left), math.prod(left.shape[1:]))
        tall = Unfolding.whole(matrix.T if cut else matrix, group)
        if ranks and not cut:
            basis = leading_vectors(tall, generator.standard_normal((length, ranks[mode]))[share], _KRYLOV_STEPS)
        else:
            squares, vectors = spectrum(tall)
            tails = np.append(np.cumsum(np.where(squares > _NOISE * squares[0], squares, 0)[::-1])[::-1], 0)
            rank = ranks[mode] if ranks else max(int(np.argmax(tails <= allowed / (len(axes) - len(factors)))), 1)
            allowed = max(allowed - tails[rank], 0)
            basis = vectors[:, :rank] if cut else orthonormal(tall.times(vectors[:, :rank]), group)
        factors[mode] = (basis if cut else np.vstack(group.allgather(basis)))[ownership.distribution.rows[mode]]
        budget.check(
            held + width * basis.shape[1] * tensor.itemsize // (group.size if cut else 1), "the HOSVD", _ADVICE
        )
        # The product turns the first axis into a short last one, so no unfolding needs a copy.
        left = (matrix.T @ basis.astype(tensor.dtype)).reshape(*left.shape[1:], basis.shape[1])
        shape = [*shape[1:], basis.shape[1]]
        indices = [share if axis == cut else np.arange(count) for axis, count in enumerate(shape, 1)]
    return [factors[mode] for mode in range(len(axes))]
