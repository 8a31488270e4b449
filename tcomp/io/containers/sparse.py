"""Sparse tensors that a file keeps as several arrays, the way SciPy, pydata/sparse and graph data sets save them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import FileFormatError
from tcomp.io.containers.variables import SPARSE, Variable
from tcomp.io.request import Request
from tcomp.optional import require
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import checked_shape, numeric_array
from tcomp.tensor.sparse_tensor import SparseTensor

_LAYOUTS = (("indices", "indptr"), ("coords",), ("row", "col"), ("offsets",))
_DETAILS = ("format", "fill_value", "compressed_axes", "_is_array")
_UNNAMED = "sparse"  # The name of a tensor whose arrays have no prefix.


class Member(NamedTuple):
    """An array in a file, and how to get it as it is stored."""

    variable: Variable
    raw: Callable[[], Array]


def with_sparse(members: Mapping[str, Member], request: Request) -> Iterator[Variable]:
    """Yield a tensor for each set such as adj_data, adj_indices, adj_indptr and adj_shape; and then every member."""
    used = set[str]()
    for prefix in (match[1] for name in members if (match := re.fullmatch(r"(|.*[_./])shape", name))):
        layout = next((keys for keys in _LAYOUTS if all(prefix + key in members for key in ("data", *keys))), None)
        if layout:
            keys = [key for key in ("data", "shape", *layout, *_DETAILS) if prefix + key in members]
            used.update(prefix + key for key in keys)
            parts = {key: members[prefix + key].raw for key in keys}
            shape = checked_shape(parts["shape"]().ravel().tolist())
            yield Variable(prefix[:-1] or _UNNAMED, SPARSE, shape, partial(_assembled, shape, parts, request))
    for name, (variable, _) in members.items():
        yield replace(variable, is_auxiliary=True) if name in used else variable


def _assembled(shape: tuple[int, ...], parts: Mapping[str, Callable[[], Array]], request: Request) -> SparseTensor:
    import scipy.sparse

    if "fill_value" in parts and (fill := parts["fill_value"]().item()) != 0:
        raise FileFormatError(f"{request.path}: absent entries must be zero, but this array's fill_value is {fill}")
    values = parts["data"]()
    if "coords" in parts or "row" in parts:
        columns = list(parts["coords"]()) if "coords" in parts else [parts["row"](), parts["col"]()]
        return from_coordinates(shape, columns, values, request)
    if "offsets" in parts:
        return from_scipy(scipy.sparse.dia_array((values, parts["offsets"]()), shape), request)
    arrays = values, _whole(parts["indices"]()), _whole(parts["indptr"]())
    if "compressed_axes" in parts:
        sparse = require("sparse", f"reading the GCXS array in {request.path}")
        axes = tuple(parts["compressed_axes"]().ravel().tolist()) or None
        found = sparse.GCXS(arrays, shape=shape, compressed_axes=axes).tocoo()
        return from_coordinates(shape, list(found.coords), found.data, request)
    if "format" in parts:
        format = parts["format"]().astype(str).item()[:3]
    else:  # A square matrix could be either, and CSR is the custom.
        format = "csr" if len(arrays[2]) == shape[0] + 1 else "csc"
    return from_scipy(
        {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array, "bsr": scipy.sparse.bsr_array}[format](
            arrays, shape
        ),
        request,
    )


def from_scipy(matrix: Any, request: Request) -> SparseTensor:
    if hasattr(matrix, "indptr"):  # SciPy's conversions trust the arrays.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("a sparse matrix's pointers do not ascend")
        matrix.check_format(full_check=True)
    if matrix.format == "csc" and matrix.shape[0] <= matrix.nnz:  # This is faster than sorting the entries.
        matrix = matrix.tocsr()
    if matrix.format == "csr" and matrix.ndim == 2:
        rows: Array = np.arange(matrix.shape[0], dtype=coordinate_type(matrix.shape[0]))
        return _own_share(matrix.shape, [rows.repeat(np.diff(matrix.indptr)), matrix.indices], matrix.data, request)
    entries = matrix.tocoo(copy=False)
    return from_coordinates(entries.shape, entries.coords, entries.data, request)


def from_coordinates(
    shape: tuple[int, ...], columns: Sequence[Array], values: Array, request: Request, base: int = 0
) -> SparseTensor:
    if len(columns) != len(shape) or values.ndim != 1 or any(column.shape != values.shape for column in columns):
        raise ValueError("a sparse tensor's coordinates do not match its shape and values")
    narrow = []
    for mode, (column, length) in enumerate(zip(columns, shape, strict=True)):
        for index in (column.min().item(), column.max().item()) if len(column) else ():
            if not base <= index < length + base:
                problem = f"has the index {index:g}, but its indices run from {base} to {length - 1 + base}"
                raise FileFormatError(f"{request.path}: mode {mode + base} of the sparse tensor {problem}")
        narrow.append(_whole(column, coordinate_type(length + base)))
        narrow[-1] = narrow[-1] - base if base else narrow[-1]
    return _own_share(shape, narrow, values, request)


def _whole(indices: Array, dtype: Any = None) -> Array:
    """MATLAB keeps indices as floats."""
    if indices.dtype.kind in "iu":
        return indices.astype(dtype or indices.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = indices.astype(dtype or np.int64)
    if (whole != indices).any():
        raise ValueError("a sparse tensor's indices are not all whole numbers")
    return whole


def _own_share(shape: Sequence[int], columns: Sequence[Array], values: Array, request: Request) -> SparseTensor:
    values = numeric_array(values, f"the values in {request.path}")
    if request.group.size > 1:
        share = request.group.even_share(len(values))
        *columns, values = (array[share.start : share.stop].copy() for array in (*columns, values))
    return request.sparse(checked_shape(shape), columns, np.ascontiguousarray(values))
