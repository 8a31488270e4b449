"""A sparse tensor's entries as sorted columns: the form that every packed copy is made from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tcomp.ir.levels import Digit
from tcomp.ir.values import TensorType
from tcomp.tensor.arrays import Array, bits_for, coordinate_type
from tcomp.tensor.sorting import gathered, mark_changes, sort_order


@dataclass(frozen=True)
class Entries:
    """Coordinates for the sparse axes, without repeats, and under each a block over the remaining axes."""

    shape: tuple[int, ...]
    columns: Mapping[int, Array]  # by axis; the entries are sorted by the axes in this order
    values: Array  # (entries, *block), the block's axes ascending

    @classmethod
    def from_unsorted(
        cls, shape: tuple[int, ...], columns: Mapping[int, Array], values: Array, combine: np.ufunc = np.add
    ) -> Entries:
        """Sort valid coordinates and sum the values of repeated ones. The arrays may be kept, but are not changed."""
        columns = {axis: column.astype(coordinate_type(shape[axis]), copy=False) for axis, column in columns.items()}
        order = sort_order(columns, [Digit(axis, 0, bits_for(shape[axis])) for axis in columns], len(values))
        if order is not None:
            columns = {axis: gathered(column, order) for axis, column in columns.items()}
            values = gathered(values, order)
        first = np.zeros(len(values), bool)
        mark_changes(list(columns.values()), first)
        if not first.all():
            starts = np.flatnonzero(first)
            columns = {axis: column[starts] for axis, column in columns.items()}
            values = combine.reduceat(values, starts, axis=0, dtype=values.dtype)
        return cls(shape, columns, values)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.values.dtype.name, tuple(sorted(self.columns)))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(column.nbytes for column in self.columns.values())

    def copy(self) -> Entries:
        return Entries(self.shape, {axis: column.copy() for axis, column in self.columns.items()}, self.values.copy())

    def without_blocks(self) -> Entries:
        """Return the same tensor with a coordinate on every axis, sorted by the axes in ascending order."""
        if tuple(self.columns) == tuple(range(len(self.shape))):
            return self
        block_shape = self.values.shape[1:]
        columns = {axis: np.repeat(column, math.prod(block_shape)) for axis, column in self.columns.items()}
        grids: tuple[Array, ...] = np.indices(block_shape, sparse=True)
        for axis, within in zip(self.type.block, grids, strict=True):
            narrow = within.astype(coordinate_type(self.shape[axis]))
            columns[axis] = np.broadcast_to(narrow, self.values.shape).ravel()
        return Entries.from_unsorted(self.shape, dict(sorted(columns.items())), self.values.ravel())

    def todense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        dense.transpose(*self.columns, *self.type.block)[tuple(self.columns.values())] = self.values
        return dense
