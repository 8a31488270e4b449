"""Another library's index arrays, as a pattern that is sorted, measured and packed once.

Such arrays may change in place, or arrive as new objects at every call, so they are recognised by their content.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tcomp.errors import CoordinateError, OperandError
from tcomp.ir.levels import Digit
from tcomp.processes.helpers import by_chunks
from tcomp.tensor.arrays import Array, bits_for, coordinate_type
from tcomp.tensor.checks import checked_shape
from tcomp.tensor.entries import Entries
from tcomp.tensor.sorting import gathered, mark_changes, sort_order
from tcomp.tensor.storage import Pattern, Storage, loadable

Kind = Literal["coo", "csr", "csc"]  # COO has an array for each axis, and the others have pointers and coordinates.
_KEPT_PATTERNS, _KEPT_ENTRIES = 64, 1 << 25
_GLANCE = 256  # So many indices tell most patterns apart.


class Indexing:
    """A list of coordinates, which may be unsorted and hold repeats. With `padded`, any past the shape are ignored."""

    def __init__(self, kind: Kind, shape: tuple[int, ...], arrays: Sequence[Array], padded: bool) -> None:
        self.key, self.count = (kind, checked_shape(shape), padded), len(arrays[-1])
        columns = dict(enumerate(arrays)) if kind == "coo" else _expanded(kind, shape, *arrays)
        inside = np.logical_and.reduce([column < shape[axis] for axis, column in columns.items()])
        if any(column.min(initial=0) < 0 for column in columns.values()) or not (padded or inside.all()):
            raise CoordinateError(f"a sparse tensor of shape {shape} has an index outside it")
        self._arrays = [array.astype(np.min_scalar_type(array.max(initial=0))) for array in arrays]

        self._order = None if inside.all() else np.flatnonzero(inside)  # the listed places, sorted
        columns = {axis: column[inside].astype(coordinate_type(shape[axis])) for axis, column in columns.items()}
        digits, count = [Digit(axis, 0, bits_for(shape[axis])) for axis in columns], int(inside.sum())
        if (order := sort_order(columns, digits, count)) is not None:
            columns = {axis: gathered(column, order) for axis, column in columns.items()}
            self._order = order if self._order is None else self._order[order]
        mark_changes(list(columns.values()), is_first := np.zeros(count, bool))
        self._starts = None if is_first.all() else np.flatnonzero(is_first)  # of each entry's repeats
        columns = {axis: column[is_first] for axis, column in columns.items()}
        self._entries = Entries(shape, columns, np.empty((is_first.sum(), 0)))
        self.pattern = Pattern(self._entries, is_shared=True)

    @property
    def is_canonical(self) -> bool:
        """Whether it lists each entry once and in order, so that values need no copy on their way in or out."""
        return self._order is None and self._starts is None

    def matches(self, arrays: Sequence[Array]) -> bool:
        def equal(ours: Array, theirs: Array) -> bool:
            if ours.shape != theirs.shape or not np.array_equal(ours[:_GLANCE], theirs[:_GLANCE]):
                return False
            return all(by_chunks(lambda part: np.array_equal(ours[part], theirs[part]), len(ours)))

        return all(map(equal, self._arrays, arrays))

    def storage(self, values: Array, sums_repeats: bool = True) -> Storage:
        """Wrap listed values for one call. Unless repeats are summed, the first of them counts."""
        if values.shape != (self.count,):
            raise OperandError(f"a sparse tensor lists {self.count} entries, but its values have shape {values.shape}")
        values = values if self._order is None else gathered(values, self._order)
        if self._starts is not None:
            values = np.add.reduceat(values, self._starts, dtype=values.dtype) if sums_repeats else values[self._starts]
        storage = Storage.of(replace(self._entries, values=values), kept=True, pattern=self.pattern)
        storage.value_type = loadable(values.dtype.name)  # A narrower type would tie the plan to this call's values.
        return storage

    def listed(self, result: Storage, fills_repeats: bool) -> Array:
        """Return the values of a result that has this pattern, in the order listed. Other places hold 0."""
        entries = result.entries()
        if list(entries.columns) != list(axes := self._entries.columns):
            entries = Entries.from_unsorted(
                entries.shape, {axis: entries.columns[axis] for axis in axes}, entries.values
            )
        if self.is_canonical:
            return entries.values
        values, places = entries.values, np.arange(self.count) if self._order is None else self._order
        if self._starts is not None and fills_repeats:
            values = np.repeat(values, np.diff(self._starts, append=len(places)))
        elif self._starts is not None:
            places = places[self._starts]
        listed = np.zeros(self.count, values.dtype)
        listed[places] = values
        return listed


_recent: list[Indexing] = []  # the newest first; replaced whole, so that threads need no lock


def indexing_of(kind: Kind, shape: tuple[int, ...], arrays: Sequence[Array], padded: bool = False) -> Indexing:
    global _recent
    known = (each for each in _recent if each.key == (kind, shape, padded) and each.matches(arrays))
    found = next(known, None) or Indexing(kind, shape, arrays, padded)
    kept = [found, *(each for each in _recent if each is not found)][:_KEPT_PATTERNS]
    while len(kept) > 2 and sum(each.count for each in kept) > _KEPT_ENTRIES:
        kept.pop()
    _recent = kept
    return found


def _expanded(kind: Kind, shape: tuple[int, ...], starts: Array, coordinates: Array) -> dict[int, Array]:
    major, count = int(kind == "csc"), len(coordinates)
    if starts.shape != (shape[major] + 1,) or starts[0] or starts[-1] > count or (starts[1:] < starts[:-1]).any():
        raise OperandError(f"this {kind.upper()} matrix is damaged: its pointers do not ascend from 0 to its entries")
    # What lies after the last pointer gets a coordinate past the shape.
    sizes: Array = np.diff(starts.astype(np.int64), append=count)
    return {major: np.repeat(np.arange(len(sizes)), sizes), 1 - major: coordinates}
