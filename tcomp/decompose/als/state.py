"""The concatenated factors of the running models, their Gram matrices, and the errors that follow from them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tcomp.decompose.als.panels import Panels
from tcomp.decompose.data.observed import Observed
from tcomp.decompose.factors import Factors, Place
from tcomp.ir.caching import cached_property
from tcomp.ir.machine import Machine
from tcomp.runtime.cuda.arrays import to_host
from tcomp.tensor.arrays import Array, aligned_zeros


class Move(NamedTuple):
    """The settings of one sweep for one model. The defaults are plain ALS."""

    step: float = 0.0
    ridge: float = 0.0  # relative to the diagonal of the normal matrix
    separates: bool = False


class Columns(NamedTuple):
    """All that ALS keeps of one model."""

    factors: Sequence[Array]  # the rows that this process owns
    grams: Array  # by mode
    weights: Array  # of the normalised columns
    solved: Sequence[Array] = ()  # The factors before they were extrapolated, if they were.

    def with_rows(self, change: Callable[[Sequence[Array]], Sequence[Array]]) -> "Columns":
        return self._replace(factors=change(self.factors), solved=self.solved and change(self.solved))

    @classmethod
    def starting(cls, factors: Sequence[Array], data: Observed) -> "Columns":
        grams = data.group.sum(np.array([gram(factor) for factor in factors]))
        return cls(factors, grams, np.full(factors[0].shape[1], data.norm))


def gram(factor: Array) -> Array:
    return cross_products(factor, factor)


def cross_products(left: Array, right: Array) -> Array:
    """Return on the host, in float64, the inner product of each column of one matrix or panel with each of another."""
    wide = as_matrices(left).astype(np.float64, copy=False)
    other = wide if right is left else as_matrices(right).astype(np.float64, copy=False)
    return to_host(wide.swapaxes(-1, -2) @ other).reshape(*left.shape[:-2], left.shape[-1], right.shape[-1])


def as_matrices(array: Array) -> Array:
    """Drop the axis of a single panel, since cuBLAS splits a long sum among multiprocessors only when unbatched."""
    return array[0] if array.ndim == 3 and len(array) == 1 else array


def column_products(left: Array, right: Array) -> Array:
    """Return, by panel, the inner product of each column of `left` with the same column of `right`."""
    products: Array = np.einsum("pir,pir->pr", left, right, dtype=np.float64)
    return products


def reciprocal(norms: Array) -> Array:
    """Return 1 / norms, with 0 where the norm is 0."""
    scales: Array = np.divide(1.0, norms, out=np.zeros(norms.shape), where=norms > 0)
    return scales


class AlsFactors(Factors):
    """Factors with their Gram matrices, and with missing data the products of each pair of their columns.

    Normalising the columns would take another pass, so their norms are kept instead. The arrays here are indexed by
    mode and then by panel, and describe the whole models. Entries that pair columns of two models mean nothing.
    """

    def __init__(self, data: Observed, panels: Panels, machine: Machine, extrapolated: Sequence[int] = ()) -> None:
        count, width, order = panels.count, panels.width, len(data.shape)
        super().__init__(data, count, width, data.dtype, machine)
        self.panels, self._squared_norm = panels, data.norm**2
        self.exchanges = [self.exchange(matrix, [mode]) for mode, matrix in enumerate(self.matrices)]
        self.grams, self.norms = np.zeros((order, count, width, width)), np.zeros((order, count, width))
        self.weights = np.zeros((count, width))  # They belong to the normalised columns.
        self.solved_weights = np.zeros_like(self.norms)  # What `weights` were just after each mode's update.
        self.solved = {mode: aligned_zeros(self.owned[mode].shape, data.dtype) for mode in extrapolated}
        # Each column has its model's settings for the current sweep, as in `Move`.
        self.steps, self.ridges, self.separates = self.moves = np.zeros((3, count, width))
        self.is_separating = False  # Whether any model is.
        self.pairs = [
            aligned_zeros((count, length, width * (width + 1) // 2), data.dtype)
            for length in (() if data.mask is None else data.shape)
        ]
        self._squares = self.grams.diagonal(0, 2, 3)
        self._safe_exponent = np.finfo(data.dtype).maxexp // (2 * order)

    @cached_property
    def pair_numbers(self) -> Array:
        """For two columns, the column of `pairs` that holds their product."""
        numbers, upper = np.zeros((self.panels.width,) * 2, np.int64), np.triu_indices(self.panels.width)
        numbers[upper] = numbers.T[upper] = np.arange(len(upper[0]))
        return numbers

    def take_norms(self, mode: int) -> Array:
        norms: Array = np.sqrt(self._squares[mode], out=self.norms[mode])
        return norms

    def measure(self, mode: int) -> None:
        """Recompute a mode's Gram matrices and norms after its factor has changed."""
        self.grams[mode] = self.group.sum(gram(self.owned[mode]))
        self.take_norms(mode)

    def keep_in_range(self, mode: int) -> Array | None:
        """Normalise any column whose norm is so extreme that a product over all modes could overflow or underflow.

        Returns what the columns were multiplied by, if any was.
        """
        exponents = np.frexp(self.norms[mode])[1]
        if max(map(abs, exponents.ravel().tolist())) <= self._safe_exponent:  # NumPy's reductions are slow to start.
            return None
        scales = np.where(np.abs(exponents) > self._safe_exponent, reciprocal(self.norms[mode]), 1)
        self.matrices[mode] *= self.backend.to_device(scales)[:, None]
        if mode in self.solved:
            self.solved[mode] *= scales[:, None]
        self.measure(mode)
        return scales

    def pair(self, mode: int) -> None:
        matrix, first = self.matrices[mode], 0
        for column in range(self.panels.width):
            later = matrix[..., column:]
            np.multiply(later, later[..., :1], out=self.pairs[mode][..., first : (first := first + later.shape[2])])

    def refresh(self) -> None:
        """Update the borrowed rows, the norms and `pairs` after the owned rows and Gram matrices have changed."""
        for exchange in self.exchanges:
            exchange.expand()
        np.sqrt(self._squares, out=self.norms)
        for mode in range(len(self.pairs)):
            self.pair(mode)

    def columns(self, place: Place) -> Columns:
        factors = self.get(place)
        solved = dict(enumerate(factors)) | {
            mode: kept[place.panel][:, place.span] for mode, kept in self.solved.items()
        }
        return Columns(
            factors, self.grams[:, *place.block], self.weights[place], [*solved.values()] if self.solved else ()
        )

    def put_columns(self, place: Place, columns: Columns) -> None:
        self.put(place, columns.factors)
        for mode, kept in self.solved.items() if columns.solved else ():
            kept[place.panel][:, place.span] = columns.solved[mode]
        self.grams[:, *place.block], self.weights[place] = columns.grams, columns.weights

    def squared_errors(self, mode: int, inner: Array, normals: Array | None) -> Array:
        """Return |X - M|^2 for each model, from |X|, |M| and their inner product.

        `inner` holds the inner products of this mode's columns with those of its MTTKRP, summed over the processes.
        `normals` are this mode's per-row normal matrices if data is missing.
        """
        sizes = self.weights * reciprocal(reduce(np.multiply, self.norms))  # the weights of the columns as stored
        if normals is None:
            overlaps = reduce(np.multiply, self.grams)
        else:
            by_pair = column_products(self.own(mode, normals), self.own(mode, self.pairs[mode]))
            overlaps = self.group.sum(by_pair)[:, self.pair_numbers]
        overlaps *= self.panels.together
        terms = ((overlaps @ sizes[:, :, None])[:, :, 0] - 2 * inner) * sizes
        squares: Array = np.maximum(self.panels.totals(terms) + self._squared_norm, 0.0)
        return self.group.max(squares)  # Different CPUs may round differently, but all must take the same branches.
