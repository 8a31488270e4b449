"""A new start for a component that adds nothing to its model.

One that non-negativity has set to zero is stuck wherever the residual is negative along its columns. Columns that pick
out one cell with a positive residual are sure to get a positive weight from the next update, and can then spread.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tcomp.decompose.data.observed import Observed
from tcomp.models.degeneracy import congruences
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_CELLS_AT_ONCE = 1 << 14
_NOISE = 100  # A residual below this many times the precision of the norm is only rounding.
_NEGLIGIBLE = 1e-8  # of the largest weight
_DUPLICATE = 1 - 1e-5  # The product over the modes of the cosines between two components.


def wasted_component(grams: Array, weights: Array) -> int | None:
    """Return a component that has no weight, or that is the lesser of two equal ones. `grams` are by mode."""
    if weights.min() <= _NEGLIGIBLE * weights.max():
        return int(weights.argmin())
    cosines = np.triu(congruences(grams), 1)
    pair = np.unravel_index(cosines.argmax(), cosines.shape)
    return int(min(pair, key=weights.__getitem__)) if cosines[pair] > _DUPLICATE else None


def revived_columns(data: Observed, factors: Sequence[Array], weights: Array) -> tuple[float, list[Array]] | None:
    """Return the largest residual of a non-negative model and, for each mode, the indicator column of its cell.

    It is None if no residual is positive beyond rounding. All processes call this, each with the rows that it holds.
    """
    largest, cell = _NOISE * np.finfo(data.dtype).eps * data.norm, tuple[int, ...]()
    for values, coordinates in _positive_cells(data):
        if (hopeful := values > largest).any():  # The model is non-negative, so no residual exceeds the data.
            rows = [column[hopeful] for column in coordinates]
            residuals = values[hopeful] - math.prod(map(np.ndarray.__getitem__, factors, rows)) @ weights
            if residuals[best := residuals.argmax()] > largest:
                largest, cell = residuals[best], data.ownership.cell([int(column[best]) for column in rows])
    largest, cell = max(data.group.allgather((largest, cell)))
    held = [data.ownership.indices.get(mode, np.arange(length)) for mode, length in enumerate(data.shape)]
    return (float(largest), [rows == index for rows, index in zip(held, cell, strict=True)]) if cell else None


def _positive_cells(data: Observed) -> Iterator[tuple[Array, Sequence[Array]]]:
    tensor = data.values
    flat = tensor.values if isinstance(tensor, SparseTensor) else tensor.flat
    for start in range(0, len(flat), _CELLS_AT_ONCE):
        values = flat[start : start + _CELLS_AT_ONCE]
        places = start + np.flatnonzero(values > 0)
        if isinstance(tensor, SparseTensor):
            yield values[places - start], [column[places] for column in tensor._entries.columns.values()]
        else:
            yield values[places - start], np.unravel_index(places, tensor.shape)
