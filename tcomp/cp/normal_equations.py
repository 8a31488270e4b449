"""The small matrices of ALS: Gram matrices, weights, and the error that follows from them."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tcomp.cp.dense_update import BlasUpdate, CompiledUpdate, inverse
from tcomp.formats.arrays import Array


class NormalEquations:
    """The factors are never rescaled, which would take another pass. Their norms are kept instead."""

    def __init__(self, updates: Sequence[BlasUpdate | CompiledUpdate], tensor_norm: float, reg: float) -> None:
        self._updates, self._tensor_norm, self._reg = updates, tensor_norm, reg
        rank = updates[0].factor.shape[1]
        self._precision = float(np.finfo(updates[0].factor.dtype).eps)
        self._inner = 0.0
        self.weights = np.full(rank, tensor_norm)
        self.norms = [np.ones(rank) for _ in updates]
        self._scales = [np.ones(rank) for _ in updates]  # reciprocal norms, or 0 for a dead column
        self._grams = [np.eye(rank) for _ in updates]  # of the normalised columns
        for mode, update in enumerate(updates):
            self._measure(mode, update(np.eye(rank))[0])

    def _measure(self, mode: int, gram: Array) -> None:
        norms = self.norms[mode] = np.sqrt(gram.diagonal())
        scales = self._scales[mode] = np.divide(1.0, norms, out=np.zeros(len(norms)), where=norms > 0)
        self._grams[mode] = gram * scales * scales[:, None]

    def update(self, mode: int, mttkrp: Array) -> Array:
        update = self._updates[mode]
        if not np.may_share_memory(mttkrp, update.mttkrp):
            update.mttkrp[...] = mttkrp
        normal = reduce(np.multiply, self._grams[:mode] + self._grams[mode + 1 :])
        unscale = reduce(np.multiply, self._scales[:mode] + self._scales[mode + 1 :])
        if self._reg:
            normal = normal + self._reg * np.eye(len(normal))
        # Dividing by the old weights keeps the new columns near unit length, far from overflow.
        expected = np.maximum(self.weights, 1e-3 * self._tensor_norm or 1.0)
        gram, inner = update(unscale[:, None] * inverse(normal, self._precision) * ((unscale > 0) / expected))
        self._measure(mode, gram)
        self.weights, self._inner = self.norms[mode] * expected, float(inner @ (unscale * expected))
        return update.factor

    def error(self) -> float:
        """|X - M|, from |X|, |M| and the inner product that the last update left."""
        model = self.weights @ reduce(np.multiply, self._grams) @ self.weights
        return math.sqrt(max(self._tensor_norm**2 + float(model) - 2 * self._inner, 0.0))
