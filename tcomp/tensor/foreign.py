"""Other libraries' sparse tensors. They can change in place, so they are checked and read anew at every call."""

import sys
from functools import cache
from types import FrameType
from typing import Any, TypeGuard

import numpy as np

from tcomp.errors import OperandError, OperandTypeError
from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Format, Kind
from tcomp.ir.plan import Layout
from tcomp.ir.values import TensorType
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import checked_entries
from tcomp.tensor.entries import Entries
from tcomp.tensor.packing import Packed
from tcomp.tensor.storage import Storage

_INDEX_TYPES = {np.dtype("int32"): "int32", np.dtype("int64"): "int64"}
_LAYOUTS = {"csr": Layout((0, 1), "csr"), "csc": Layout((1, 0), "csr")}
_SKEW_SAMPLE = 4096  # entries


def is_instance(value: object, module: str, *classes: str) -> bool:
    # A library that was never imported has no instances, so none is imported here.
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def _is_scipy(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def _is_pydata(value: object) -> bool:
    return is_instance(value, "sparse", "SparseArray")


def is_foreign(value: Any) -> bool:
    return _is_scipy(value) or (_is_pydata(value) and value.ndim > 0) or is_instance(value, "pyttb", "sptensor")


def is_scipy_operator(caller: FrameType | None) -> bool:
    """Return whether this frame is SciPy's `@`, `/` or element-wise `*`, examining its right operand.

    Those honour none of NumPy's protocols. They leave the work to the operand only if `numpy.asanyarray` makes an
    opaque object of it, which everywhere else must be an error. For a `spmatrix`, `*` is a matrix product.
    """
    while caller and (module := caller.f_globals.get("__name__", "")).startswith("scipy.sparse._"):
        if (name := caller.f_code.co_name) in ("__matmul__", "__truediv__", "__mul__"):
            return (module, name) != ("scipy.sparse._matrix", "__mul__")
        caller = caller.f_back
    return False


def is_data_array(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray")


def is_on_gpu(value: object) -> TypeGuard[Array]:
    """Return whether the value is a CuPy array. Such arrays are annotated as NumPy's, whose interface they follow."""
    return "cupy" in sys.modules and is_instance(value, "cupy", "ndarray")


def dense_data(value: Any) -> Any:
    """Return the array in a dense pyttb tensor, a `DataArray` or a pydata/sparse scalar, or else the value itself."""
    if is_data_array(value):
        return value.data
    if _is_pydata(value) and not value.ndim:
        return value.todense()
    return value.data if is_instance(value, "pyttb", "tensor") else value


def borrow(tensor: Any) -> Storage:
    """Wrap another library's tensor for one call, using its own arrays where kernels can read them directly."""
    if _is_scipy(tensor) and tensor.format in ("csr", "csc") and tensor.ndim == 2 and _is_borrowable(tensor):
        return _Compressed(tensor)
    return Storage.of(copy_of(tensor), kept=False)


def copy_of(tensor: Any) -> Entries:
    if _is_scipy(tensor):
        if tensor.format in ("csr", "csc", "bsr"):
            _check_pointers(tensor)  # SciPy's own conversion trusts them
        try:
            coo = tensor.tocoo()
        except ValueError as error:
            raise OperandError(f"this {type(tensor).__name__} is damaged: {error}") from None
        return checked_entries(getattr(coo, "coords", None) or (coo.row, coo.col), coo.data, coo.shape)
    if _is_pydata(tensor):
        if tensor.fill_value != 0:
            raise OperandError(f"absent entries must be zero, but this array's fill_value is {tensor.fill_value}")
        coo = tensor.asformat("coo")
        return checked_entries(coo.coords, coo.data, coo.shape)
    if is_instance(tensor, "pyttb", "sptensor"):
        return checked_entries(tensor.subs.T if tensor.vals.size else [], tensor.vals.ravel(), tensor.shape)
    raise OperandTypeError(f"expected a SciPy, pydata/sparse or pyttb sparse tensor, not {type(tensor).__name__}")


def _check_pointers(matrix: Any) -> None:
    starts = matrix.indptr
    major = 1 if matrix.ndim == 1 else matrix.shape[matrix.format == "csc"] // getattr(matrix, "blocksize", (1,))[0]
    stored = min(len(matrix.indices), len(matrix.data))
    if starts.shape != (major + 1,) or starts[0] != 0 or starts[-1] > stored or (starts[1:] < starts[:-1]).any():
        raise OperandError(f"this {type(matrix).__name__} is damaged: its indptr does not ascend from 0 to nnz")


def _is_borrowable(matrix: Any) -> bool:
    """Return whether kernels can read the arrays without leaving them, or their other operands."""
    _check_pointers(matrix)
    starts, indices, shape = matrix.indptr, matrix.indices, matrix.shape
    for array in (starts, indices, matrix.data):
        flags = array.flags
        if not (array.ndim == 1 and flags.c_contiguous and flags.aligned and array.dtype.isnative):
            return False
    if starts.dtype != indices.dtype or starts.dtype not in _INDEX_TYPES or not starts[-1] or max(shape) >= 2**31:
        return False
    unsigned = indices[: starts[-1]].view(np.uint32 if indices.itemsize == 4 else np.uint64)
    return matrix.data.dtype.kind in "biufc" and int(unsigned.max()) < shape[matrix.format == "csr"]


class _Compressed(Storage):
    """A CSR or CSC matrix of SciPy's, read in place. Its order is checked only if a kernel depends on it."""

    def __init__(self, matrix: Any) -> None:
        starts, count = matrix.indptr, int(matrix.indptr[-1])
        self.borrowed = starts, indices, values = starts, matrix.indices[:count], matrix.data[:count]
        type = TensorType((int(matrix.shape[0]), int(matrix.shape[1])), _name_of(values.dtype), (0, 1))
        layout = _LAYOUTS[matrix.format]
        found: list[Entries] = []

        def entries() -> Entries:  # It must not refer to `self`, or a cycle would keep the arrays alive.
            if not found:
                found.append(_expanded(type.shape, layout, starts, indices, values))
            return found[0]

        super().__init__(type, count, layout, entries, _INDEX_TYPES[starts.dtype], kept=False)
        # Repeated integers would have to be summed in their own type first, where they may wrap.
        self.is_any_order = values.dtype.kind in "fc"

    @cached_property
    def _is_sorted(self) -> bool:
        return _ascends(*self.borrowed[:2])

    def packed(self, format: Format) -> Packed:
        root, leaf = format.levels[0], format.levels[-1]
        is_own = (
            root.kind == Kind.DENSE
            and root.digit.axis == self.native.order[0]
            and leaf.width == format.pointer_width == self.pointer_width
            and format.value_type == self.value_type
        )
        if is_own and format not in self._copies and (not leaf.searchable or self._is_sorted):
            starts, indices, values = self.borrowed
            stored = values.astype(format.value_type, copy=False)
            self._copies[format] = Packed(
                format, (len(starts) - 1, self.count), (None, starts), (None, indices), stored
            )
        return super().packed(format)

    def _squared_sizes(self, axis: int) -> float:
        starts, indices, _ = self.borrowed
        if axis == self.native.order[0]:
            return float(np.square(starts[1:] - starts[:-1], dtype=float).sum())
        # Pairs of sampled entries share a slice as often as pairs of all the entries do.
        sample = np.sort(indices[:: -(-self.count // _SKEW_SAMPLE)])
        pairs = 2 * int((np.arange(len(sample)) - sample.searchsorted(sample)).sum())
        return self.count * (1 + (self.count - 1) * pairs / max(len(sample) * (len(sample) - 1), 1))


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy spells a type's name anew each time, which takes longer than a small kernel."""
    return dtype.name


def _ascends(starts: Array, indices: Array) -> bool:
    """Return whether every row's coordinates strictly ascend. SciPy's own flags go stale."""
    ascends = np.empty(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=ascends[1:-1])
    ascends[starts] = True
    return bool(ascends.all())


def _expanded(shape: tuple[int, ...], layout: Layout, starts: Array, indices: Array, values: Array) -> Entries:
    major, minor = layout.order
    rows: Array = np.repeat(np.arange(shape[major], dtype=coordinate_type(shape[major])), np.diff(starts))
    columns = {major: rows, minor: indices.astype(coordinate_type(shape[minor]))}
    return (Entries if _ascends(starts, indices) else Entries.from_unsorted)(shape, columns, values)
