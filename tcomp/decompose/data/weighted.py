"""Weights on cells. They take the place of the mask's ones, and multiply the values."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tcomp.api.functions import evaluate
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Observed, aligned, observe
from tcomp.errors import OperandError, ShapeError
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.foreign import dense_data
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse


class Cells(NamedTuple):
    """The arguments that say which cells count, and for how much."""

    mask: Any = None
    absent: str = "zero"
    weights: Any = None


def observe_cells(X: Any, cells: Cells, dtype: Any, group: ProcessGroup, budget: Budget) -> Observed:
    """A cell with no weight, or a weight of 0, is missing."""
    mask, absent, cell_weights = cells
    plain = observe(X, mask, absent, dtype, group, budget)
    if cell_weights is None:
        return plain
    cell_weights = aligned(cell_weights, plain.labels, "cell_weights")
    is_sparse = is_any_sparse(cell_weights)
    weights = (
        SparseTensor.from_sparse(cell_weights) if is_sparse else numeric_array(dense_data(cell_weights), "cell_weights")
    )
    check_weights(weights, plain.shape, group)
    if not isinstance(tensor := plain.values, SparseTensor):
        budget.hold(2 * tensor.nbytes, "the weighted values")
        dense = np.zeros_like(tensor)
        dense[...] = (weights.todense() if isinstance(weights, SparseTensor) else weights) * (
            1 if plain.mask is None else plain.mask
        )
        return replace(
            plain, values=np.multiply(tensor, dense, out=np.empty_like(tensor)), mask=dense, is_weighted=True
        )
    if plain.mask is None:  # Every cell with a weight has to be stored, zeros included.
        seen = (
            weights.with_values(weights.values > 0)
            if isinstance(weights, SparseTensor)
            else np.broadcast_to(weights > 0, plain.shape)
        )
        plain = observe(tensor, seen, absent, dtype, group, budget)
    tensor = plain.values
    assert isinstance(tensor, SparseTensor)
    budget.hold(16 * tensor.nnz, "the weighted values")
    found = _at_entries(weights, tensor).astype(plain.dtype)
    return replace(
        plain, values=tensor.with_values(tensor.values * found), mask=tensor.with_values(found), is_weighted=True
    )


def _at_entries(weights: Any, tensor: SparseTensor) -> Any:
    if not isinstance(weights, SparseTensor):
        return np.broadcast_to(weights, tensor.shape)[tuple(tensor.coords)]
    pattern = tensor.with_values(np.zeros(tensor.nnz))
    axes = ",".join(f"i{axis}" for axis in range(tensor.ndim))
    return evaluate(f"Y({axes}) = stored(T({axes})) * (T({axes}) + W({axes}))", {"T": pattern, "W": weights}).values


def check_weights(weights: Any, shape: tuple[int, ...], group: ProcessGroup) -> None:
    if weights.ndim != len(shape):
        raise ShapeError(f"cell_weights has {weights.ndim} modes, but the tensor has {len(shape)}")
    is_sparse = isinstance(weights, SparseTensor)
    for mode, (found, length) in enumerate(zip(weights.shape, shape, strict=True)):
        if found != length and (is_sparse or found != 1):
            raise ShapeError(f"cell_weights has length {found} in mode {mode}, but the tensor has {length}")
    values = weights.values if is_sparse else weights.ravel()
    if values.dtype.kind == "c" or (is_bad := ~((values >= 0) & (values < np.inf))).any():
        place = 0 if values.dtype.kind == "c" else is_bad.argmax()
        cell = weights.coords[:, place] if is_sparse else np.unravel_index(place, weights.shape)
        where = ", ".join(f"index {index} of mode {mode}" for mode, index in enumerate(cell))
        raise OperandError(f"cell_weights must be real, finite and not negative, but holds {values[place]} at {where}")
    if not group.any(values.any()):
        raise OperandError("every one of cell_weights is 0, so there is nothing to fit")
