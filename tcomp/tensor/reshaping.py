"""`numpy.reshape` on sparse entries."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tcomp.errors import OperandTypeError, ShapeError
from tcomp.ir.limits import MAX_LENGTH
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import checked_shape
from tcomp.tensor.entries import Entries


def reshaped(entries: Entries, shape: Any) -> Entries:
    """The entries must be sorted by their axes in ascending order, and then they stay so."""
    lengths = _completed(shape, entries.shape)
    # A sparse tensor may have more cells than an int64 can number. Python's integers have no such limit.
    width = np.int64 if math.prod(lengths) <= MAX_LENGTH else object
    cells: Array = np.zeros(len(entries.values), width)
    for axis, column in entries.columns.items():
        cells = cells * entries.shape[axis] + column.astype(width)
    columns = {}
    for axis, length in reversed([*enumerate(lengths)]):
        columns[axis], cells = (cells % length).astype(coordinate_type(length)), cells // length
    return Entries(lengths, dict(sorted(columns.items())), entries.values)


def untouched_axes(old: Sequence[int], new: Sequence[int]) -> Iterator[int | None]:
    """Yield, for each new axis, the old one that it is, or None if it comes of a split or a merge."""
    places = {(math.prod(old[:axis]), length): axis for axis, length in enumerate(old)}
    return (places.pop((math.prod(new[:axis]), length), None) for axis, length in enumerate(new))


def _completed(shape: Any, old: tuple[int, ...]) -> tuple[int, ...]:
    """Check the new shape, and work out the length that is given as -1."""
    given = list(shape) if np.iterable(shape) else [shape]
    if not all(isinstance(length, Integral) for length in given):
        raise OperandTypeError(f"shape must be a sequence of integers, not {shape!r}")
    lengths = [int(length) for length in given]
    if lengths.count(-1) == 1 and (others := -math.prod(lengths)) > 0:
        lengths[lengths.index(-1)] = math.prod(old) // others
    if math.prod(lengths) != math.prod(old):
        raise ShapeError(f"a tensor of shape {old} cannot take shape {tuple(map(int, given))}")
    return checked_shape(lengths)
