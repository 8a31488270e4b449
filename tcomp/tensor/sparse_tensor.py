"""`SparseTensor`, the sparse tensor that users hold."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tcomp.errors import MemoryLimitError, OperandTypeError, ShapeError
from tcomp.ir.caching import cached_property
from tcomp.ir.units import format_bytes, format_shape
from tcomp.optional import require
from tcomp.tensor import algebra
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.checks import checked_entries, checked_order, number_type, numeric_array
from tcomp.tensor.entries import Entries
from tcomp.tensor.foreign import copy_of, is_foreign, is_scipy_operator
from tcomp.tensor.labels import Labels, checked_labels, labels_of, names_of, numbered, selected
from tcomp.tensor.reshaping import reshaped, untouched_axes
from tcomp.tensor.slicing import select
from tcomp.tensor.storage import Pattern, Storage

Axes = int | str | Sequence[int | str] | None
_Operator = Callable[["SparseTensor", Any], Any]


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator]:
    """Return the methods for a binary operator and for its reflection."""
    return (lambda a, b: algebra.load().apply(ufunc, (a, b))), (lambda b, a: algebra.load().apply(ufunc, (a, b)))


class SparseTensor:
    """An immutable sparse tensor. It keeps the packed copies that kernels make of it, so convert once and reuse it.

    `coords` is (ndim, nnz) and zero-based. Repeated coordinates are summed, and stored zeros stay stored.
    `labels` gives, for each mode, a label for every index, or None. In a dict, its keys name the modes.
    """

    _storage: Storage
    _labels: Labels | None

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Sequence[int] | None = None,
        *,
        labels: Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None] | None = None,
    ) -> None:
        self._storage = Storage.of(checked_entries(coords, values, shape), kept=True)
        self._labels = checked_labels(labels, self.shape)

    @classmethod
    def _of(cls, entries: Entries, labels: Labels | None = None, pattern: Pattern | None = None) -> SparseTensor:
        """Wrap entries whose arrays nobody else can change."""
        tensor = cls.__new__(cls)
        tensor._storage, tensor._labels = Storage.of(entries, kept=True, pattern=pattern), labels
        return tensor

    @classmethod
    def from_dense(cls, array: ArrayLike) -> SparseTensor:
        """Build a tensor from the nonzero elements of an array. A `DataArray` gives it its labels."""
        dense = numeric_array(array, "the array")
        if not dense.ndim:
            raise ShapeError("a sparse tensor needs at least one axis, but this is a scalar")
        coords = np.nonzero(dense)
        return cls(coords, dense[coords], dense.shape, labels=labels_of(array))

    @classmethod
    def from_sparse(cls, other: object) -> SparseTensor:
        """Copy a SciPy, pydata/sparse or pyttb sparse tensor."""
        return other if isinstance(other, SparseTensor) else cls._of(copy_of(other))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.type.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        """The number of stored values."""
        return self._storage.entries().values.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._storage.type.dtype)

    @property
    def labels(self) -> Labels | None:
        return self._labels

    @property
    def mode_names(self) -> tuple[str, ...] | None:
        return names_of(self._labels)

    @property
    def coords(self) -> Array:
        """Read-only int64 coordinates, (ndim, nnz), sorted and unique."""
        return read_only(self._coords)

    @property
    def values(self) -> Array:
        """Read-only values, in the order of `coords`."""
        return read_only(self._entries.values)

    @cached_property
    def _entries(self) -> Entries:
        entries = self._storage.entries().without_blocks()
        entries.values.flags.writeable = False
        return entries

    @cached_property
    def _coords(self) -> Array:
        coords = np.array(list(self._entries.columns.values()), np.int64)
        coords.flags.writeable = False
        return coords

    def todense(self) -> Array:
        try:
            return self._storage.entries().todense()
        except (MemoryError, ValueError):
            size = format_bytes(math.prod(self.shape) * self.dtype.itemsize)
            raise MemoryLimitError(f"a dense {format_shape(self.shape)} array needs {size}; slice it first") from None

    def norm(self) -> float:
        """Return the Frobenius norm, accumulated in float64."""
        stored = self._storage.entries().values.ravel()
        wide = stored.astype(np.result_type(stored, np.float64), copy=False)
        with np.errstate(over="ignore", under="ignore"):
            plain = float(np.linalg.norm(wide))
        if 1e-140 < plain < 1e140:
            return plain
        sizes = np.abs(wide)  # the squares left float64's range, so scale them
        largest = float(sizes.max(initial=0))
        return largest * float(np.linalg.norm(sizes / largest)) if 0 < largest < math.inf else largest

    def with_values(self, values: ArrayLike) -> SparseTensor:
        """Return a tensor with the same coordinates and labels but these values, given in the order of `coords`."""
        array = numeric_array(values, "values")
        if array.shape != (self.nnz,):
            raise ShapeError(f"values has shape {array.shape}, but the tensor stores {self.nnz} entries")
        pattern = self._storage.pattern if self._entries is self._storage.entries() else None
        return self._of(replace(self._entries, values=array.copy()), self._labels, pattern)

    def with_labels(self, labels: Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None] | None) -> SparseTensor:
        return self._of(self._storage.entries(), checked_labels(labels, self.shape), self._storage.pattern)

    def astype(self, dtype: DTypeLike) -> SparseTensor:
        if (wanted := number_type(dtype)) is None:
            raise OperandTypeError(f"dtype must be a type of numbers, not {dtype!r}")
        return self if wanted == self.dtype else self.with_values(self.values.astype(wanted))

    def transpose(self, axes: Sequence[int | str] | None = None) -> SparseTensor:
        """Return the tensor with its axes in another order, by default reversed."""
        order = checked_order(numbered(axes, self._labels), self.ndim)
        columns = {order.index(axis): column for axis, column in self._entries.columns.items()}
        labels = selected(self._labels, [(axis, ...) for axis in order])
        return self._of(Entries(tuple(self.shape[axis] for axis in order), columns, self._entries.values), labels)

    @cached_property
    def T(self) -> SparseTensor:
        """The tensor with its axes reversed. It is kept, so that `A.T @ x` in a loop packs it only once."""
        return self.transpose()

    def reshape(self, shape: int | Sequence[int], *lengths: int) -> SparseTensor:
        """As in NumPy, in C's order. An axis that is neither split nor merged keeps its labels and its name."""
        entries = reshaped(self._entries, (shape, *lengths) if lengths else shape)
        axes = untouched_axes(self.shape, entries.shape)
        return self._of(entries, selected(self._labels, [(axis, ...) for axis in axes]))

    def sum(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        """As in NumPy. The result is sparse unless every axis is summed."""
        return algebra.load().NUMPY_FUNCTIONS[np.sum](self, axis, dtype, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """As `sum`, for the largest entry. Absent entries count as zeros."""
        return algebra.load().NUMPY_FUNCTIONS[np.max](self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """As `sum`, for the least entry. Absent entries count as zeros."""
        return algebra.load().NUMPY_FUNCTIONS[np.min](self, axis, keepdims=keepdims)

    def matvec(self, x: ArrayLike) -> Any:
        """`self @ x`. With this and `rmatvec`, SciPy's iterative solvers take a matrix as it is."""
        return self @ x

    def rmatvec(self, x: ArrayLike) -> Any:
        """The conjugate transpose times `x`."""
        return (numeric_array(x, "x").conj().T @ self).conj().T

    def to_scipy(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_array` for a matrix, and otherwise as a `coo_array`."""
        from scipy import sparse

        if self.ndim != 2:
            return sparse.coo_array((self.values.copy(), tuple(self.coords.copy())), self.shape)
        rows, columns = self._entries.columns.values()
        width = np.int32 if max(self.nnz, *self.shape) < 2**31 else np.int64
        try:
            starts = np.append(np.searchsorted(rows, np.arange(self.shape[0], dtype=rows.dtype)), self.nnz)
        except (MemoryError, ValueError):
            raise MemoryLimitError(f"CSR has a pointer for each of the {self.shape[0]} rows; slice it first") from None
        return sparse.csr_array((self.values.copy(), columns.astype(width), starts.astype(width)), self.shape)

    def to_pydata(self) -> Any:
        """Return a copy as a `sparse.COO` of pydata/sparse."""
        sparse = require("sparse", "to_pydata")
        return sparse.COO(self.coords.copy(), self.values.copy(), self.shape, sorted=True, has_duplicates=False)

    def to_pyttb(self) -> Any:
        """Return a copy as a `pyttb.sptensor`."""
        pyttb = require("pyttb", "to_pyttb")
        if not self.nnz:
            return pyttb.sptensor(shape=self.shape)
        return pyttb.sptensor(self.coords.T.copy(), self.values[:, None].copy(), self.shape)

    def __getitem__(self, key: object) -> Any:
        """Subscript as in NumPy, with integers, slices, `...`, and at most one list of indices or mask."""
        entries, kept = select(self._entries, key)
        if not entries.shape:
            return entries.values.sum(dtype=self.dtype)
        return self._of(entries, selected(self._labels, kept))

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)

    def __neg__(self) -> Any:
        return algebra.load().apply(np.negative, (self,))

    def __pos__(self) -> SparseTensor:
        return self

    def __abs__(self) -> Any:
        return algebra.load().apply(np.absolute, (self,))

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        if is_scipy_operator(sys._getframe().f_back):
            return np.empty((), object)
        raise OperandTypeError("a SparseTensor is not made dense in silence; call todense()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy comes here for an operator that has an array on its left."""
        if method != "__call__" or keywords:
            raise OperandTypeError(
                f"with a SparseTensor, numpy.{ufunc.__name__} takes operands alone, and does not work in place; "
                "write x = x + A for x += A, or call todense()"
            )
        return algebra.load().apply(ufunc, inputs)

    def __array_function__(self, function: Any, types: Collection[type], arguments: Any, keywords: Any) -> Any:
        """NumPy's other functions run as if this method were absent, so `numpy.shape` works and most refuse."""
        if own := algebra.load().NUMPY_FUNCTIONS.get(function):
            return own(*arguments, **keywords)
        others = tuple(kind for kind in types if not issubclass(kind, SparseTensor))
        return np.empty(0).__array_function__(function, others, arguments, keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.coords, self.values, self.shape, self._labels)

    def __repr__(self) -> str:
        return f"SparseTensor(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype})"


def is_any_sparse(value: object) -> bool:
    """Whether it is a sparse tensor of tcomp's or of another library's."""
    return isinstance(value, SparseTensor) or is_foreign(value)


def _restore(coords: Array, values: Array, shape: tuple[int, ...], labels: Labels | None) -> SparseTensor:
    """Rebuild a pickled tensor. The labels are kept as pickled, since a table's also hold the names of its modes."""
    tensor = SparseTensor(coords, values, shape)
    for array in labels or ():
        if array is not None:
            array.flags.writeable = False
    tensor._labels = labels
    return tensor
