"""Components that cancel each other. They grow without bound where no best model of their rank exists."""

import numpy as np

from tcomp.tensor.arrays import Array

_CANCELLING = -0.85  # the usual bound on the cosine between two components
_NEGLIGIBLE = 1e-6  # of the largest weight
_OUTSIZED = 2.0  # times the whole model's norm; two equal components reach this just past _CANCELLING


def congruences(grams: Array) -> Array:
    """Return the cosines between components as rank-one tensors, from each mode's Gram matrix. A dead one has 0."""
    norms = np.sqrt(grams.diagonal(0, 1, 2))
    scales = np.divide(1.0, norms, out=np.zeros(norms.shape), where=norms > 0)
    cosines: Array = (grams * scales[:, :, None] * scales[:, None, :]).prod(axis=0)
    return cosines


def cancellation(weights: Array, cosines: Array) -> str | None:
    """Describe how these components cancel, or return None if they do not."""
    if not weights.any():
        return None
    sizes = np.abs(weights) / np.abs(weights).max()
    pairs = np.triu(cosines, 1) * np.outer(sizes > _NEGLIGIBLE, sizes > _NEGLIGIBLE)
    first, second = np.unravel_index(pairs.argmin(), pairs.shape)
    if pairs[first, second] < _CANCELLING:
        return f"components {first + 1} and {second + 1} cancel each other (cosine {pairs[first, second]:.2f})"
    # Three or more components can cancel although no two of them are opposed.
    if _OUTSIZED**2 * (sizes @ cosines @ sizes) < 1:
        return f"component {np.argmax(sizes) + 1} is over twice the size of the whole model, so others cancel it"
    return None
