"""The slices of a PARAFAC2 job, in whichever form they are given, stacked into one matrix."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.models.parafac2 import Stacking
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import is_masked, label_array, numeric_array
from tcomp.tensor.foreign import dense_data, is_instance
from tcomp.tensor.labels import Labels, are_equal, labels_of, named
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse


def stacked(slices: Any, rank: int, budget: Budget) -> tuple[Any, Stacking, Labels | None]:
    """Return the matrix, where each slice's rows lie in it, and the labels of the slices, rows and columns."""
    is_ragged = isinstance(slices, np.ndarray) and slices.dtype == object and slices.ndim == 1
    if isinstance(slices, Mapping | list | tuple | Iterator) or is_ragged:
        names = label_array(list(slices)) if isinstance(slices, Mapping) else None
        matrices = list(slices.values() if isinstance(slices, Mapping) else slices)
        (matrix, stacking), columns = _from_list(matrices, names, budget), _column_labels(matrices, names)
        labels = None if names is None and columns is None else named([names, None, columns], None)
    else:
        is_sparse, labels = is_any_sparse(slices), labels_of(slices)
        tensor = SparseTensor.from_sparse(slices) if is_sparse else _array(slices, "the slices")
        if tensor.ndim != 3 or not all(tensor.shape):
            raise ShapeError(
                f"the slices must be a list of matrices or a tensor of order 3, not of shape {tensor.shape}"
            )
        matrix, stacking = _from_sparse(tensor, rank) if isinstance(tensor, SparseTensor) else _from_dense(tensor)
    names, counts = labels[0] if labels else None, np.diff(stacking.starts)
    if len(short := np.flatnonzero(counts < rank)):
        others = f", as do {len(short) - 1:,} others" if len(short) > 1 else ""
        fault = f"{_title(short[0], names)} has fewer rows ({counts[short[0]]}) than the rank ({rank}){others}"
        raise ShapeError(f"{fault}; lower the rank, or leave such slices out")
    if matrix.shape[1] < rank:
        raise ShapeError(f"the slices have {matrix.shape[1]} columns, so the rank cannot be {rank}")
    values = matrix.values if isinstance(matrix, SparseTensor) else matrix
    if values.dtype.kind == "f" and values.size and not np.isfinite([values.min(), values.max()]).all():
        place = np.unravel_index(np.isfinite(values).argmin(), values.shape)
        row, column = matrix.coords[:, place[0]] if isinstance(matrix, SparseTensor) else place
        cell = f"row {stacking.rows[row]} and column {column} of {_title(stacking.slices[row], names)}"
        raise OperandError(f"there is {values[place]} at {cell}; PARAFAC2 does not work with missing cells")
    return matrix, stacking, labels


def _title(number: int, names: Array | None) -> str:
    return f"slice {number}" if names is None else f"slice {str(names[number])!r}"


def _array(source: Any, what: str) -> Array:
    source = dense_data(source)
    return numeric_array(np.ma.filled(source * 1.0, np.nan) if is_masked(source) else source, what)


def _from_list(matrices: list[Any], names: Array | None, budget: Budget) -> tuple[Any, Stacking]:
    if not matrices:
        raise OperandTypeError("there are no slices")
    kinds = {type(matrix): matrix for matrix in matrices}.values()
    is_sparse = any(is_any_sparse(matrix) for matrix in kinds)
    if not is_sparse and any(type(matrix) is not np.ndarray for matrix in kinds):
        matrices = [_array(matrix, _title(number, names)) for number, matrix in enumerate(matrices)]
    shapes = [matrix.shape if hasattr(matrix, "shape") else np.shape(matrix) for matrix in matrices]
    for number, shape in enumerate(shapes):
        if len(shape) != 2:
            raise ShapeError(f"{_title(number, names)} has shape {shape}, but each slice must be a matrix")
        if shape[1] != shapes[0][1]:
            raise ShapeError(
                f"{_title(number, names)} has {shape[1]} columns, but {_title(0, names)} has {shapes[0][1]}"
            )
    stacking = _stacking(heights := np.array([shape[0] for shape in shapes]), heights)
    if not is_sparse:
        budget.hold(sum(matrix.nbytes for matrix in matrices), "the stacked slices")
        return numeric_array(np.concatenate(matrices), "the slices"), stacking
    from scipy import sparse

    if not all(is_instance(matrix, "scipy.sparse", "sparray", "spmatrix") for matrix in kinds):
        matrices = [_as_scipy(matrix) for matrix in matrices]
    return SparseTensor.from_sparse(sparse.vstack(matrices)), stacking


def _as_scipy(matrix: Any) -> Any:
    is_sparse = is_any_sparse(matrix)
    return (SparseTensor.from_sparse if is_sparse else SparseTensor.from_dense)(matrix).to_scipy()


def _column_labels(matrices: Sequence[Any], names: Array | None) -> Array | None:
    found = {
        n: own[1] for n, matrix in enumerate(matrices) if type(matrix) is not np.ndarray and (own := labels_of(matrix))
    }
    labelled = [(number, np.asarray(labels)) for number, labels in found.items() if labels is not None]
    for number, labels in labelled[1:]:
        if not are_equal(labels, labelled[0][1]):
            raise OperandError(f"{_title(number, names)} labels its columns unlike {_title(labelled[0][0], names)}")
    return labelled[0][1] if labelled else None


def _stacking(heights: Array, counts: Array, rows: Array | None = None) -> Stacking:
    starts = np.append(0, np.cumsum(counts))
    return Stacking(heights, starts, np.arange(starts[-1]) - np.repeat(starts[:-1], counts) if rows is None else rows)


def _from_dense(tensor: Array) -> tuple[Array, Stacking]:
    """Rows that are all NaN only pad a slice."""
    count, height, width = tensor.shape
    is_row = ~np.isnan(tensor[:, :, 0])
    is_row[~is_row] = ~np.isnan(tensor[~is_row]).all(axis=1)
    matrix = tensor.reshape(-1, width) if is_row.all() else tensor[is_row]
    return matrix, _stacking(np.full(count, height), is_row.sum(axis=1), is_row.nonzero()[1])


def _from_sparse(tensor: SparseTensor, rank: int) -> tuple[SparseTensor, Stacking]:
    """Empty rows are left out, except where a slice needs them to have as many rows as there are components."""
    (count, height, width), (slices, rows, columns) = tensor.shape, tensor.coords
    if count * height >= 2**63:
        raise ShapeError(f"{count:,} slices of {height:,} rows are too many; renumber the rows")
    keys = slices * height + rows
    kept = keys[np.flatnonzero(np.diff(keys, prepend=-1))]
    short = np.flatnonzero(np.bincount(kept // height, minlength=count) < rank)
    kept = np.union1d(kept, short[:, None] * height + np.arange(min(rank, height))) if len(short) else kept
    matrix = SparseTensor([kept.searchsorted(keys), columns], tensor.values, (len(kept), width))
    return matrix, _stacking(np.full(count, height), np.bincount(kept // height, minlength=count), kept % height)
