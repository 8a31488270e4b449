"""`Parafac2Model`, what `parafac2` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import CoordinateError, ShapeError
from tcomp.ir.caching import cached_property
from tcomp.models.cp import check_components
from tcomp.models.fitted import Fitted
from tcomp.models.unpacking import Unpacking
from tcomp.optional import require
from tcomp.tensor.arrays import Array


class Stacking(NamedTuple):
    """Where the rows of all slices lie in one matrix, slice after slice. A row that is left out is all zeros."""

    heights: Array  # The number of rows of each slice.
    starts: Array  # The place of each slice's first row in the matrix, and last the matrix's length.
    rows: Array  # For each row of the matrix, its number within its slice.

    @property
    def slices(self) -> Array:
        """For each row of the matrix, the number of its slice."""
        return np.repeat(np.arange(len(self.heights)), np.diff(self.starts))


class Projections(Sequence[Array]):
    """A matrix with orthonormal columns for each slice. They are kept stacked, since there may be millions."""

    def __init__(self, stacked: Array, stacking: Stacking) -> None:
        heights, starts, rows = stacking
        is_sorted = starts.shape == (len(heights) + 1,) and starts[0] == 0 and (np.diff(starts) >= 0).all()
        if not (is_sorted and starts[-1] == len(rows) == len(stacked)):
            raise ShapeError("the projections do not fit the slices' numbers of rows")
        self._stacked, self._stacking = stacked, stacking

    def __getitem__(self, place: Any) -> Any:
        if isinstance(number := range(len(self))[place], range):
            return [self[each] for each in number]
        heights, starts, rows = self._stacking
        own = slice(starts[number], starts[number + 1])
        matrix = np.zeros((heights[number], self._stacked.shape[1]), self._stacked.dtype)
        matrix[rows[own]] = self._stacked[own]
        return matrix

    def __len__(self) -> int:
        return len(self._stacking.heights)

    @cached_property
    def _keys(self) -> Array:
        return np.asarray(self._stacking.slices * self._stacking.heights.max() + self._stacking.rows)

    def _rows_at(self, slices: Array, rows: Array) -> Array:
        heights = self._stacking.heights
        if len(past := np.flatnonzero(rows >= heights[slices])):
            number = slices[past[0]]
            raise CoordinateError(f"row {rows[past[0]]} is outside slice {number}, which has {heights[number]} rows")
        keys = slices * heights.max() + rows
        places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        return np.asarray(self._stacked[places] * (self._keys[places] == keys)[:, None])


@dataclass(frozen=True, eq=False, repr=False)
class Parafac2Model(Unpacking, Fitted):
    """Slice k is `projections[k] @ B @ diag(weights * A[k]) @ C.T`. It unpacks as `weights, (A, B, C), projections`."""

    _PARTS = "weights", "factors", "projections"

    weights: Array
    factors: list[Array]
    projections: Projections

    def __post_init__(self) -> None:
        check_components(self.weights, self.factors)
        wanted = [len(self.projections), self.rank]
        if len(self.factors) != 3 or [len(factor) for factor in self.factors[:2]] != wanted:
            raise ShapeError(f"a PARAFAC2 model needs three factors, the first two with {wanted} rows")
        super().__post_init__()

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of slices, of rows in the tallest slice, and of columns."""
        return len(self.projections), int(self.projections._stacking.heights.max()), len(self.factors[2])

    @property
    def _indexed_modes(self) -> tuple[int, ...]:
        return 0, 2

    def profiles(self, label: Any) -> Array:
        """Return the factor of one slice's rows, whose columns have unit length. Unlabelled slices go by number."""
        if (number := self._lookup.indices(0, label)).ndim:
            raise ShapeError("profiles takes the label of one slice, not a list")
        return np.asarray(self.projections[int(number)] @ self.factors[1])

    def predict(self, coords: Any) -> Any:
        """Return the model's values at cells (slice, row, column), which are given as for `CPModel.predict`."""
        return self._predicted(coords, self._values_at, self.rank)

    def _values_at(self, cells: Array) -> Array:
        (A, B, C), (slices, rows, columns) = self.factors, cells
        return np.asarray((self.projections._rows_at(slices, rows) @ B * A[slices] * C[columns]) @ self.weights)

    def todense(self) -> Array:
        """Return all slices in one array, the shorter ones padded with rows of zeros."""
        (A, B, C), stacking, dense = self.factors, self.projections._stacking, self._dense_zeros(self.weights)
        slices = stacking.slices
        dense[slices, stacking.rows] = (self.projections._stacked @ B * A[slices] * self.weights) @ C.T
        return dense

    def to_tensorly(self) -> Any:
        """Return the model as a `Parafac2Tensor` of TensorLy's current backend."""
        tensorly = require("tensorly", "to_tensorly")
        weights, *factors = (tensorly.tensor(array.copy()) for array in (self.weights, *self.factors))
        return tensorly.parafac2_tensor.Parafac2Tensor((weights, factors, [*map(tensorly.tensor, self.projections)]))

    def __repr__(self) -> str:
        return f"Parafac2Model(shape={self.shape}, rank={self.rank}, fit={self.fit}, iterations={self.iterations})"
