"""Checks on the arrays that users hand over. Kernels trust whatever has passed them."""

import operator
import sys
from collections.abc import Collection, Mapping, Sequence, Set
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tcomp.errors import CoordinateError, LimitError, OperandTypeError, ShapeError
from tcomp.ir.limits import MAX_LENGTH, MAX_ORDER
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.entries import Entries

_PADDING_ALLOWED = 1 << 20  # characters, beyond four times those of the labels themselves
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def is_array_like(source: Any) -> bool:
    """NumPy reads any other object with a length item by item, which for a large sparse array never seems to end."""
    return (
        isinstance(source, Number | Sequence)
        or any(hasattr(source, name) for name in _ARRAY_PROTOCOLS)
        or _is_buffer(source)
    )


def _is_buffer(source: Any) -> bool:
    try:
        memoryview(source).release()
    except TypeError:
        return False
    return True


def is_masked(array: object) -> bool:
    """There can be no masked array before `numpy.ma` is imported, which is slow."""
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


def numeric_array(source: ArrayLike, what: str) -> Array:
    first: Any = source
    for _ in range(MAX_ORDER if isinstance(source, list | tuple) else 0):  # It is bounded, as a list may hold itself.
        first = first[0] if isinstance(first, list | tuple) and first else first
    if not is_array_like(first):
        found = type(source).__name__ if first is source else f"a list of {type(first).__name__}"
        raise OperandTypeError(f"{what} must hold numbers, but it is {found}, which tcomp cannot read as an array")
    if is_masked(source):
        raise OperandTypeError(f"{what} is a masked array, and its mask would be ignored; call filled() first")
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise ShapeError(f"{what} is not a rectangular array: {error}") from None
    if array.dtype.kind not in "biufc":
        found = f"an array of {array.dtype}" if array.ndim else type(source).__name__
        raise OperandTypeError(f"{what} must hold numbers, but it is {found}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def number_type(dtype: DTypeLike) -> np.dtype[Any] | None:
    """Return `dtype` as a NumPy type, or None if it does not name a numeric one."""
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        return None
    return found if found.kind in "biufc" else None


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape))
    except TypeError:
        raise OperandTypeError(f"shape must be a sequence of integers, not {shape!r}") from None
    if not lengths or min(lengths) < 0:
        raise ShapeError(f"a sparse tensor needs at least one axis and no negative length, not shape {lengths}")
    if len(lengths) > MAX_ORDER:
        raise LimitError(f"the tensor has order {len(lengths)}; the limit is {MAX_ORDER}")
    if max(lengths) > MAX_LENGTH:
        raise LimitError(f"shape {lengths} has an axis longer than the limit of 2**63 - 1")
    return lengths


def checked_order(axes: Sequence[int] | None, count: int) -> list[int]:
    """Return the argument of a transposition as a permutation. By default it reverses the axes."""
    given = np.arange(count)[::-1] if axes is None else numeric_array(axes, "axes")
    integers = given.tolist() if given.ndim == 1 and given.dtype.kind in "iu" else []
    order = [axis + count if axis < 0 else axis for axis in integers]
    if sorted(order) != list(range(count)):
        raise ShapeError(f"axes must hold each of 0 to {count - 1} once, not {given.tolist()}")
    return order


def checked_entries(coords: Any, values: ArrayLike, shape: Sequence[int] | None) -> Entries:
    """Check the arguments, and return them as sorted entries that share no memory with them."""
    stored = numeric_array(values, "values")
    if stored.ndim != 1:
        raise ShapeError(f"values must have one axis, but its shape is {stored.shape}")
    if not np.iterable(coords):
        raise OperandTypeError(f"coords must be an array of shape (ndim, nnz), not {type(coords).__name__}")
    rows = [numeric_array(row, "coords") for row in coords]
    if shape is not None and not rows and not len(stored):
        rows = [np.empty(0, np.int64) for _ in checked_shape(shape)]
    if any(row.shape != stored.shape for row in rows) or (shape is not None and len(rows) != len(checked_shape(shape))):
        wanted = f"({'ndim' if shape is None else len(shape)}, {len(stored)})"
        raise ShapeError(f"coords must have shape {wanted}: a row for each axis and a column for each value")
    for row in rows:
        if row.size and row.dtype.kind not in "iu":
            raise OperandTypeError(f"coords must be integers, not {row.dtype}")
    lengths = checked_shape(_enclosing_shape(rows) if shape is None else shape)
    columns = {}
    for axis, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        if row.size and (row.min() < 0 or int(row.max()) >= length):
            entry = int(np.argmax((row < 0) | (row >= length)))
            raise CoordinateError(
                f"entry {entry} has coordinate {row[entry]} on axis {axis}, whose length is {length}; "
                "coordinates are zero-based"
            )
        columns[axis] = row.astype(coordinate_type(length))
    return Entries.from_unsorted(lengths, columns, stored.copy())


def _enclosing_shape(rows: Sequence[Array]) -> list[int]:
    return [int(row.max(initial=0)) + 1 if row.size else 0 for row in rows]


def label_array(names: Any) -> Array:
    """Copy one mode's labels to an array. They stay Python objects where a NumPy type would bloat or round them."""
    if isinstance(names, np.ndarray | str | bytes | Mapping | Set) or not isinstance(names, Collection):
        return np.array(names)
    widths = [len(name) for name in names if isinstance(name, str | bytes)]
    if widths and max(widths) * len(names) > 4 * sum(widths) + _PADDING_ALLOWED:  # NumPy pads all to the longest
        return np.array([name if isinstance(name, bytes) else str(name) for name in names], object)
    array = np.array(names)
    if array.dtype.kind == "f" and any(isinstance(n, int | np.integer) and float(n) != int(n) for n in names):
        return np.array(list(names), object)
    return array
