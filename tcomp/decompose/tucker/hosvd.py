"""The sequentially truncated HOSVD of a dense array (Vannieuwenhoven, Vandebril and Meerbergen)."""

from collections.abc import Sequence

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import storage_order
from tcomp.decompose.tucker.subspace import Unfolding, is_short, leading_vectors, orthonormal, spectrum
from tcomp.tensor.arrays import Array

_KRYLOV_STEPS = 3
_ADVICE = "give the ranks, and init='random'"
_NOISE = 8 * float(np.finfo(np.float64).eps)  # of the largest squared singular value


def hosvd(tensor: Array, ranks: Sequence[int], allowed: float, seed: int, budget: Budget) -> list[Array]:
    """Return factors of these ranks, or if there are none the narrowest that leave an `allowed` squared error."""
    axes, generator = storage_order(tensor), np.random.default_rng(seed)
    left, factors = tensor.transpose(axes), dict[int, Array]()
    for mode in axes:
        # Each product turns the first axis into a short last one, so no unfolding needs a copy.
        matrix = left.reshape(tensor.shape[mode], -1)
        held = matrix.nbytes if factors else 0
        # The partial Gram matrices take up to a byte for each entry, and a tolerance needs all the eigenvectors.
        budget.check(held + matrix.size + (0 if ranks else 32 * min(matrix.shape) ** 2), "the HOSVD", _ADVICE)
        if not ranks:
            factors[mode], lost = _enough_vectors(matrix, allowed / (tensor.ndim - len(factors)))
            allowed -= lost
        elif is_short(*matrix.shape):
            factors[mode] = spectrum(Unfolding.whole(matrix.T))[1][:, : ranks[mode]]
        else:
            start = generator.standard_normal((len(matrix), ranks[mode]))
            factors[mode] = leading_vectors(Unfolding.whole(matrix), start, _KRYLOV_STEPS)
        budget.check(held + matrix.nbytes // len(matrix) * factors[mode].shape[1], "the HOSVD", _ADVICE)
        left = matrix.T @ factors[mode].astype(tensor.dtype)
    return [factors[mode] for mode in range(tensor.ndim)]


def _enough_vectors(matrix: Array, allowed: float) -> tuple[Array, float]:
    """Return the fewest left singular vectors that lose no more than is allowed, and what they lose."""
    is_wide = len(matrix) <= matrix.shape[1]
    squares, vectors = spectrum(tall := Unfolding.whole(matrix.T if is_wide else matrix))
    tails = np.append(np.cumsum(np.where(squares > _NOISE * squares[0], squares, 0)[::-1])[::-1], 0)
    rank = max(int(np.argmax(tails <= max(allowed, 0))), 1)
    return vectors[:, :rank] if is_wide else orthonormal(tall.times(vectors[:, :rank])), float(tails[rank])
