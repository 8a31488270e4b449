"""Reductions over axes. What they leave of a sparse tensor is sparse, unless it is a single number."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tcomp.api.arrays.axes import checked_axes
from tcomp.api.casting import cast_value, checked_dtype
from tcomp.api.functions import RUNS_OF_A_CALL, parsed
from tcomp.api.labelling import Labelling
from tcomp.api.options import resolve_call
from tcomp.arguments import flag
from tcomp.errors import ShapeError
from tcomp.tensor.labels import numbered
from tcomp.tensor.sparse_tensor import SparseTensor


def total(a: SparseTensor, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    """As in NumPy, a sum of bools or narrow integers has 64 bits."""
    axes = _axes(a, axis)
    wanted = np.zeros(0, a.dtype).sum().dtype if dtype is None else checked_dtype(dtype)
    return _shaped(_reduced("sum", a, axes, wanted), a, axes, keepdims)


def extremum(reduction: str, a: SparseTensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes, result = _axes(a, axis), a
    if not all(a.shape[axis] for axis in axes):
        raise ShapeError(f"there is no extremum along an axis of length 0, and the tensor has shape {a.shape}")
    for last in reversed(axes):  # In one statement, an inner extremum could be dense along an axis of any length.
        result = _reduced(reduction, result, [last], a.dtype)
    return _shaped(result, a, axes, keepdims) if axes else a


def _axes(tensor: SparseTensor, axis: Any) -> list[int]:
    return sorted(range(tensor.ndim) if axis is None else checked_axes(numbered(axis, tensor.labels), tensor.ndim))


def _reduced(reduction: str, tensor: SparseTensor, axes: list[int], dtype: np.dtype[Any]) -> Any:
    indices = [f"i{axis}" for axis in range(tensor.ndim)]
    kept = [index for axis, index in enumerate(indices) if axis not in axes]
    value = f"a({','.join(indices)})"
    for axis in reversed(axes):
        value = f"{reduction}({indices[axis]}, {value})"
    source = f"result({','.join(kept)}) = {value}" if kept else f"result = {value}"
    options = resolve_call({}, RUNS_OF_A_CALL)._replace(formats=(("result", "csf"),) if kept else ())
    return cast_value(parsed(source), {"a": tensor._storage}, options, dtype, "unsafe")


def _shaped(result: Any, tensor: SparseTensor, axes: list[int], keepdims: bool) -> Any:
    """Give the result its labels, and with `keepdims` an axis of length 1 for each that is gone."""
    indices = [None if axis in axes else axis for axis in range(tensor.ndim)]
    if flag("keepdims", keepdims):
        result = result.reshape([1 if axis is None else tensor.shape[axis] for axis in indices])
    else:
        indices = [axis for axis in indices if axis is not None]
    return Labelling([tensor], [range(tensor.ndim)]).attach(result, indices)
