"""Packing entries into any format. One procedure serves all of them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tcomp.ir.levels import Digit, Format, Kind, Slices
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.sorting import extract, gathered, mark_changes, sort_order

_LONG_FIBRE = 63  # fibres at least this long amortise a missed branch, and keep their order


@dataclass(frozen=True)
class Packed:
    format: Format
    sizes: tuple[int, ...]  # positions at each level
    pointers: tuple[Array | None, ...]  # where each parent's children start; None for the root and singletons
    coordinates: tuple[Array | None, ...]  # None for a dense level
    values: Array | None
    task_tables: dict[Hashable, Array] = field(default_factory=dict, compare=False)
    on_devices: dict[Hashable, Array] = field(default_factory=dict, compare=False)  # its arrays' copies on GPUs
    serial: int = field(default_factory=itertools.count().__next__)  # names its levels, which copies may share

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.pointers, *self.coordinates, self.values) if array is not None)

    def flags(self, depth: int) -> Array:
        """Return a level's pointers as bit flags, lowest bit first, set at the last child of each parent."""
        pointers, last = self.pointers[depth], np.zeros(self.sizes[depth], bool)
        assert pointers is not None
        last[pointers[1:] - 1] = True
        return np.packbits(last, bitorder="little")


class Tree:
    """The levels of a packed copy, which can take the values of any tensor with the same coordinates."""

    def __init__(self, entries: Entries, format: Format) -> None:
        places = np.arange(count := len(entries.values), dtype=np.uint32 if count < 2**32 else np.int64)
        packed = pack(replace(entries, values=places), replace(format, value_type=places.dtype.name, block=()))
        assert packed.values is not None
        self._order = None if np.may_share_memory(packed.values, places) else packed.values
        self._levels = replace(packed, values=None)

    def filled(self, entries: Entries, format: Format) -> Packed:
        values = _stored_values(entries, format)
        if values is not None and self._order is not None:
            values = gathered(values, self._order)
        return replace(self._levels, format=format, values=values, on_devices={})


def pack(entries: Entries, format: Format) -> Packed:
    count = len(entries.values)
    digits = [extract(entries.columns[level.digit.axis], level.digit) for level in format.levels]
    values = _stored_values(entries, format)

    def reorder(order: Array | None) -> None:
        nonlocal digits, values
        if order is not None:
            digits = [gathered(digit, order) for digit in digits]
            values = None if values is None else gathered(values, order)

    reorder(sort_order(entries.columns, _sort_digits(entries, format), count))
    if format.by_length:
        reorder(_order_by_length(digits, format))
    if format.slices:
        reorder(np.flatnonzero(classify_slices(digits)[format.slices]))
        count = len(digits[0])

    sizes: list[int] = []
    pointers: list[Array | None] = [None] * len(digits)
    coordinates: list[Array | None] = [None] * len(digits)
    changed = np.zeros(count, bool)
    parents: Array | None = None  # the first entry under each node of the run above
    for run in format.runs:
        if format.levels[run.start].kind == Kind.DENSE:
            length = entries.shape[format.levels[run.start].digit.axis]
            parents = _first_positions(digits[run.start], length)
            sizes.append(length)
            continue
        firsts = None  # every entry is a leaf
        if run.stop < len(digits):
            mark_changes(digits[run.start : run.stop], changed)
            firsts = np.flatnonzero(changed)
        size = count if firsts is None else len(firsts)
        if parents is not None:
            starts = parents if firsts is None else np.searchsorted(firsts, parents)
            pointers[run.start] = np.append(starts, size).astype(format.pointer_width)
        for depth in run:
            stored = digits[depth] if firsts is None else gathered(digits[depth], firsts)
            coordinates[depth] = np.ascontiguousarray(stored, format.levels[depth].width)
            sizes.append(size)
        parents = firsts
    return Packed(format, tuple(sizes), tuple(pointers), tuple(coordinates), values)


def _first_positions(coordinates: Array, length: int) -> Array:
    """Return where each of 0 to `length - 1` starts among sorted coordinates. Counting beats searching short runs."""
    if len(coordinates) > _LONG_FIBRE * length:
        return np.searchsorted(coordinates, np.arange(length))
    counts = np.bincount(coordinates, minlength=length)
    return np.asarray(counts.cumsum() - counts)


def classify_slices(columns: Sequence[Array]) -> dict[Slices, Array]:
    """Return a mask of the entries in each class of slices. They must be sorted by `columns`, the root's first."""
    count = len(columns[0])
    starts = np.zeros(count, bool)
    mark_changes(columns[:1], starts)
    slices = np.flatnonzero(starts)
    mark_changes(columns[1:-1], starts)
    entries, fibres = np.diff(slices, append=count), np.add.reduceat(starts, slices, dtype=np.int64)
    classes = {
        Slices.SINGLE: entries == 1,
        Slices.FLAT: (entries == fibres) & (entries > 1),
        Slices.DEEP: fibres < entries,
    }
    return {name: np.repeat(members, entries) for name, members in classes.items()}


def _stored_values(entries: Entries, format: Format) -> Array | None:
    if format.value_type is None:
        return None
    ascending = sorted(format.block)
    in_order = entries.values.transpose(0, *(1 + ascending.index(axis) for axis in format.block))
    return np.ascontiguousarray(in_order, format.value_type)


def _sort_digits(entries: Entries, format: Format) -> list[Digit]:
    digits: list[Digit] = []
    for run in format.runs:
        own = [format.levels[depth].digit for depth in run]
        if format.z_order and run is not format.runs[-1]:
            planes = reversed(range(max(digit.bits for digit in own)))
            own = [Digit(axis, shift + bit, 1) for bit in planes for axis, shift, bits in own if bit < bits]
        digits += own
    # The sort is stable, so trailing digits that the entries are already sorted by need no place in the key.
    axes = list(entries.columns)
    for needed in range(len(digits)):
        rest = [digit.axis for digit in digits[needed:] if digit.shift == 0]
        if len(rest) == len(digits) - needed and _already_sorted(axes, rest):
            return digits[:needed]
    return digits


def _already_sorted(sorted_by: list[int], rest: list[int]) -> bool:
    """Return whether entries that agree on every other digit are already sorted by the axes `rest`."""
    return [axis for axis in sorted_by if axis in rest] == rest


def _order_by_length(digits: list[Array], format: Format) -> Array:
    """Return the permutation of the leaves that sorts each node's fibres by their length."""
    count = len(digits[0])
    fibre_run = format.runs[-2]
    changed = np.zeros(count, bool)
    mark_changes(digits[: fibre_run.start], changed)
    new_parent = changed.copy()
    mark_changes(digits[fibre_run.start : fibre_run.stop], changed)
    firsts = np.flatnonzero(changed)
    lengths = np.diff(firsts, append=count)
    keys = {0: np.cumsum(new_parent[firsts]), 1: np.minimum(lengths, _LONG_FIBRE)}
    by = [Digit(0, 0, len(firsts).bit_length()), Digit(1, 0, _LONG_FIBRE.bit_length())]
    if (order := sort_order(keys, by, len(firsts))) is not None:
        firsts, lengths = firsts[order], lengths[order]
    leaves: Array = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    leaves += np.arange(count)
    return leaves
