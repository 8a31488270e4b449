"""NumPy-style subscripts on sparse entries."""

import operator
from typing import Any

import numpy as np

from tcomp.errors import CoordinateError, OperandTypeError, UnsupportedError
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.entries import Entries

_WHOLE = slice(None)


def select(entries: Entries, key: object) -> tuple[Entries, list[tuple[int, slice | Array]]]:
    """Return the entries that `key` selects, and for each axis of the result its source axis and subscript.

    The entries must be sorted by their axes in ascending order.
    """
    given = list(key) if isinstance(key, tuple) else [key]
    subscripts = [_normalised(item, axis, entries.shape[axis]) for axis, item in enumerate(_padded(given, entries))]
    if sum(isinstance(item, np.ndarray) for item in subscripts) > 1:
        raise UnsupportedError("a subscript may hold only one list of indices; apply them one after another")

    columns, values, lengths = dict(entries.columns), entries.values, list(entries.shape)
    ascends = True  # A column ascends, and can be searched, if every axis before it has been fixed by an integer.
    stays_sorted = True
    for axis, item in enumerate(subscripts):
        if item is not _WHOLE:
            column = columns.pop(axis)
            if isinstance(item, int):
                chosen, new = _between(column, item, item, ascends), None
            elif isinstance(item, slice):
                wanted = range(lengths[axis])[item]
                (chosen, new), lengths[axis] = _in_range(column, wanted, ascends), len(wanted)
                stays_sorted &= wanted.step > 0
            else:
                (chosen, new), lengths[axis] = (_searched if ascends else _matches)(column, item), len(item)
                stays_sorted &= ascends or bool((item[1:] > item[:-1]).all())
            columns, values = {other: rest[chosen] for other, rest in columns.items()}, values[chosen]
            if new is not None:
                columns[axis] = new.astype(coordinate_type(lengths[axis]), copy=False)
        ascends &= isinstance(item, int)

    kept = [(axis, item) for axis, item in enumerate(subscripts) if not isinstance(item, int)]
    advanced = [place for place, item in enumerate(given) if item is not Ellipsis and not isinstance(item, slice)]
    if advanced and advanced[-1] - advanced[0] >= len(advanced):
        # As in NumPy, a list that is separated from an integer subscript by a slice becomes the first axis.
        kept.sort(key=lambda pair: isinstance(pair[1], slice))
        stays_sorted &= not kept or isinstance(kept[0][1], slice)
    shape = tuple(lengths[axis] for axis, _ in kept)
    columns = {place: _owned(columns[axis]) for place, (axis, _) in enumerate(kept)}
    return (Entries if stays_sorted else Entries.from_unsorted)(shape, columns, _owned(values)), kept


def _owned(array: Array) -> Array:
    """A view is copied, so that a small slice does not keep the whole tensor alive."""
    return array if array.base is None else array.copy()


def _between(column: Array, least: int, greatest: int, ascends: bool) -> slice | Array:
    """Return the places of the coordinates from `least` to `greatest`."""
    low, high = column.dtype.type(least), column.dtype.type(greatest)  # Any other type would convert the whole column.
    if ascends:
        return slice(column.searchsorted(low), column.searchsorted(high, "right"))
    return np.flatnonzero(column == low if least == greatest else (column >= low) & (column <= high))


def _in_range(column: Array, wanted: range, ascends: bool) -> tuple[slice | Array, Array]:
    """Return the places of the coordinates that are in `wanted`, and the position of each in it."""
    if not wanted:
        return slice(0), column[:0]
    least, greatest = sorted((wanted[0], wanted[-1]))
    chosen, start = _between(column, least, greatest, ascends), column.dtype.type(wanted.start)
    distances = column[chosen] - start if wanted.step > 0 else start - column[chosen]
    if abs(wanted.step) == 1 or len(wanted) == 1:
        return chosen, distances
    step = column.dtype.type(abs(wanted.step))
    steps = distances // step
    exact = np.flatnonzero(steps * step == distances)
    return exact + chosen.start if isinstance(chosen, slice) else chosen[exact], steps[exact]


def _padded(given: list[Any], entries: Entries) -> list[Any]:
    dots = [place for place, item in enumerate(given) if item is Ellipsis]
    missing = len(entries.shape) - len(given) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise CoordinateError(f"too many subscripts for a tensor of order {len(entries.shape)}")
    at = dots[0] if dots else len(given)
    return [*given[:at], *[_WHOLE] * missing, *given[at + 1 :]]


def _normalised(item: Any, axis: int, length: int) -> int | slice | Array:
    if isinstance(item, slice):
        try:
            return _WHOLE if item.indices(length) == (0, length, 1) else item
        except (TypeError, ValueError) as error:
            raise OperandTypeError(f"axis {axis} cannot take {item}: {error}") from None
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        index = operator.index(item)
        if not -length <= index < length:
            raise CoordinateError(f"index {index} is outside axis {axis}, whose length is {length}")
        return index % length
    array = numeric_array(item, f"the subscript for axis {axis}")
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise OperandTypeError(
            f"axis {axis} takes an integer, a slice, a list of integers or a mask of length {length}"
        )
    for extreme in (array.min(), array.max()) if array.size else ():
        _normalised(extreme, axis, length)
    return array.astype(np.int64) % max(length, 1)


def _searched(ascending: Array, wanted: Array) -> tuple[Array, Array]:
    """Return every pair of a place in `ascending` and a position in `wanted` that hold one number, as two arrays."""
    wanted = wanted.astype(ascending.dtype, copy=False)
    firsts = ascending.searchsorted(wanted)
    counts = ascending.searchsorted(wanted, "right") - firsts
    positions = np.arange(len(wanted)).repeat(counts)
    return np.arange(len(positions)) + (firsts - counts.cumsum() + counts).repeat(counts), positions


def _matches(column: Array, wanted: Array) -> tuple[Array, Array]:
    """As `_searched`, for a column in any order. The pairs follow the column."""
    order, found = np.argsort(wanted), np.flatnonzero(np.isin(column, wanted.astype(column.dtype)))
    positions, places = _searched(wanted[order], column[found])
    return found[places], order[positions]
