"""The concatenated factors of the running models, their Gram matrices, and the errors that follow from them."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tcomp.cp.observed import Observed
from tcomp.cp.panels import Panels, Place
from tcomp.formats.arrays import Array, aligned_empty


class Columns(NamedTuple):
    """All that ALS keeps of one model."""

    factors: Sequence[Array]
    grams: Array  # by mode
    weights: Array  # of the normalised columns

    @classmethod
    def starting(cls, factors: Sequence[Array], size: float) -> "Columns":
        return cls(factors, np.array([gram(factor) for factor in factors]), np.full(factors[0].shape[1], size))


def gram(factor: Array) -> Array:
    wide = factor.astype(np.float64, copy=False)
    product: Array = wide.swapaxes(-1, -2) @ wide
    return product


def column_products(left: Array, right: Array) -> Array:
    """The inner product of each column with its fellow, by panel."""
    products: Array = np.einsum("pir,pir->pr", left, right, dtype=np.float64)
    return products


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> Array:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


class Factors:
    """Every array has the panel as its first axis, and entries that pair columns of two models mean nothing.

    The factors are never rescaled, which would take another pass. Their norms are kept instead.
    """

    def __init__(self, data: Observed, panels: Panels, matrices: Sequence[Array]) -> None:
        self.panels, self.matrices, self._squared_norm = panels, matrices, data.norm**2
        count, width = panels.count, panels.width
        self.weights = np.zeros((count, width))
        self.grams = [np.zeros((count, width, width)) for _ in matrices]
        self.cosines = [np.zeros((count, width, width)) for _ in matrices]  # Gram matrices of the normalised columns
        self.norms = [np.zeros((count, width)) for _ in matrices]
        self.scales = [np.zeros((count, width)) for _ in matrices]  # reciprocal norms, or 0 for a dead column
        self.pairs = [
            aligned_zeros((count, length, width * (width + 1) // 2), data.dtype)
            for length in (() if data.mask is None else data.shape)
        ]

    @cached_property
    def pair_numbers(self) -> Array:
        """For two columns, the column of `pairs` that holds their product."""
        numbers, upper = np.zeros((self.panels.width,) * 2, np.int64), np.triu_indices(self.panels.width)
        numbers[upper] = numbers.T[upper] = np.arange(len(upper[0]))
        return numbers

    def measure(self, mode: int, gram: Array) -> None:
        norms = self.norms[mode] = np.sqrt(gram.diagonal(0, 1, 2))
        scales = self.scales[mode] = np.divide(1.0, norms, out=np.zeros(norms.shape), where=norms > 0)
        self.grams[mode], self.cosines[mode] = gram, gram * scales[:, None, :] * scales[:, :, None]

    def pair(self, mode: int) -> None:
        matrix, first = self.matrices[mode], 0
        for column in range(self.panels.width):
            later = matrix[..., column:]
            np.multiply(later, later[..., :1], out=self.pairs[mode][..., first : (first := first + later.shape[2])])

    def refresh(self) -> None:
        """After the matrices and their Gram matrices were written to."""
        for mode, gram in enumerate(self.grams):
            self.measure(mode, gram)
            if self.pairs:
                self.pair(mode)

    def get(self, place: Place) -> Columns:
        """These may be views."""
        span, block = place.span, place.block
        matrices = [matrix[place.panel][:, span] for matrix in self.matrices]
        return Columns(matrices, np.array([gram[block] for gram in self.grams]), self.weights[place])

    def put(self, place: Place, columns: Columns) -> None:
        span, block = place.span, place.block
        for mode, matrix in enumerate(self.matrices):
            matrix[place.panel][:, span], self.grams[mode][block] = columns.factors[mode], columns.grams[mode]
        self.weights[place] = columns.weights

    def squared_errors(self, mode: int, inner: Array, normals: Array | None) -> Array:
        """|X - M|^2 for each model, from |X|, |M| and their inner product.

        `inner` is that of the columns of one mode with its MTTKRP, and `normals` are that mode's if data is missing.
        """
        sizes = reduce(np.multiply, self.scales, self.weights)  # the weights of the columns as they are stored
        if normals is None:
            overlaps, weights = reduce(np.multiply, self.cosines, self.panels.together), self.weights
        else:
            overlaps = column_products(normals, self.pairs[mode])[:, self.pair_numbers] * self.panels.together
            weights = sizes
        terms = (overlaps @ weights[:, :, None])[:, :, 0] * weights - 2 * sizes * inner
        squares: Array = np.maximum(self.panels.totals(terms) + self._squared_norm, 0.0)
        return squares
