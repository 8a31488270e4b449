"""A sparse operand as the compiler holds it: its entries, and the packed copies made from them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Format, Slices
from tcomp.ir.plan import Layout
from tcomp.ir.values import TensorType
from tcomp.processes.helpers import by_chunks
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.layouts import format_of
from tcomp.tensor.packing import Packed, Tree, pack
from tcomp.tensor.statistics import Measured, Part, Statistics

_NARROW_FROM = 1 << 16  # entries; narrowing a smaller tensor's values would only add kernels to compile
_KEPT_TREES = 8
_STAND_INS = {
    "bool": "uint8",
    "float16": "float32",
    np.dtype(np.longdouble).name: "float64",
    np.dtype(np.clongdouble).name: "complex128",
}


@dataclass(frozen=True)
class Profile:
    """All that the planner sees of a sparse value."""

    type: TensorType
    statistics: Statistics
    pointer_width: str
    value_type: str | None
    native: Layout  # the layout that needs no sorting
    kept: bool  # whether packed copies outlive the call, so that many runs share the cost of packing
    slices: Slices | None = None  # the only class of slices that it holds
    is_sorted: bool = True  # If not, a fibre of the native layout may hold its coordinates in any order, and twice.
    has_twin: bool = False  # Whether it is computed with the pattern of a kept operand, which keeps the packed levels.

    def format(self, layout: Layout, in_any_order: bool = False) -> Format:
        """A kernel that takes the entries `in_any_order` spares the native layout from being checked and sorted."""
        format = format_of(layout, self.type, self.pointer_width, self.value_type)
        if in_any_order and not self.is_sorted and layout == self.native:
            return replace(format, levels=(*format.levels[:-1], replace(format.levels[-1], searchable=False)))
        return replace(format, slices=self.slices) if self.slices else format

    def part(self, order: tuple[int, ...], slices: Slices) -> Profile:
        """Return the profile of one class of the slices along `order[0]`."""
        return replace(self, statistics=Part(self.statistics, order, slices), slices=slices)


class Pattern:
    """What tensors with the same coordinates share, whatever their values."""

    _serials = itertools.count()

    def __init__(self, entries: Entries, is_shared: bool = False) -> None:
        """`is_shared` says that several tensors are sure to come. Otherwise that is learnt when a second is packed."""
        self._is_shared, self._trees = is_shared, dict[Format, Tree | None]()
        self.serial = next(self._serials)  # It names the pattern without keeping it alive.
        coordinates = replace(entries, values=np.empty((len(entries.values), 0)))
        self.statistics: Statistics = Measured(len(entries.values), lambda: coordinates)

    def packed(self, entries: Entries, format: Format) -> Packed:
        """Pack one of the tensors. A tree spares later ones a sort, but would be a waste of memory for a lone one."""
        key = replace(format, value_type=None, block=())
        tree = self._trees.get(key) or (Tree(entries, format) if self._is_shared or key in self._trees else None)
        self._trees = dict([*self._trees.items(), (key, tree)][-_KEPT_TREES:])  # replaced whole, so it needs no lock
        return tree.filled(entries, format) if tree else pack(entries, format)


class Storage:
    is_any_order = False  # Whether its native layout can be read before it is known to be sorted.
    borrowed: tuple[Array, ...] = ()  # arrays of another library's tensor
    pattern: Pattern | None = None  # Only a tensor that is kept has one, or a result with the entries of such a tensor.

    def __init__(
        self,
        type: TensorType,
        count: int,
        native: Layout,
        entries: Callable[[], Entries],
        pointer_width: str,
        kept: bool,
    ) -> None:
        self.type, self.count, self.native, self.pointer_width, self.kept = type, count, native, pointer_width, kept
        self.entries = entries
        self._copies: dict[Format, Packed] = {}

    @classmethod
    def of(cls, entries: Entries, kept: bool, pattern: Pattern | None = None) -> Storage:
        count = len(entries.values)
        pointer_width = "uint32" if count < 2**32 else "int64"
        storage = cls(entries.type, count, Layout(tuple(entries.columns)), lambda: entries, pointer_width, kept)
        storage.pattern = pattern or (Pattern(entries) if kept else None)
        return storage

    @cached_property
    def value_type(self) -> str | None:
        narrow = self.kept and self.count >= _NARROW_FROM and not self.type.block
        return _narrowest(self.entries().values) if narrow else loadable(self.type.dtype)

    @cached_property
    def statistics(self) -> Statistics:
        return self.pattern.statistics if self.pattern else Measured(len(self.entries().values), self.entries)

    @property
    def profile(self) -> Profile:
        return self.profile_as(self.type, self.statistics)

    def profile_as(self, type: TensorType, statistics: Statistics) -> Profile:
        return Profile(type, statistics, self.pointer_width, self.value_type, self.native, self.kept)

    @cached_property
    def kind(self) -> Hashable:
        """All that the planner sees of the tensor, but for its shape and statistics."""
        native = self.native.order, self.native.kind
        return self.type.dtype, self.type.sparse, native, self.pointer_width, self.value_type, self.kept

    @cached_property
    def signature(self) -> Hashable:
        """A key that is equal for kept tensors of one pattern, and for other tensors of one shape and count."""
        return self.kind, self.type.shape, self.count, self.pattern and self.pattern.serial

    def quick_skew(self, axis: int) -> float:
        """Return the skew along an axis, taking none of its slices to be empty unless there are too few entries."""
        return self._squared_sizes(axis) * min(self.type.shape[axis], self.count) / max(self.count, 1) ** 2

    def _squared_sizes(self, axis: int) -> float:
        sizes = np.unique(self.entries().columns[axis], return_counts=True)[1]
        return float(np.square(sizes, dtype=float).sum())

    def packed(self, format: Format) -> Packed:
        copy = self._copies.get(format)
        if copy is None:
            copy = (self.pattern.packed if self.pattern else pack)(self.entries(), format)
            self.keep(copy)
        return copy

    @property
    def formats(self) -> set[Format]:
        """The formats of the packed copies that are being kept."""
        return set(self._copies)

    def keep_only(self, formats: Collection[Format | None]) -> None:
        self._copies = {format: copy for format, copy in self._copies.items() if format in formats}

    def keep(self, copy: Packed) -> None:
        """Keep a packed copy, evicting the oldest ones so that trying many plans does not fill the memory."""
        newest, room = [*self._copies.items()], (2 * len(self.type.shape) + 1) * len(Slices)
        while sum(1 if format.slices else len(Slices) for format, _ in newest) > room:  # counted in parts of HB-CSF
            del newest[0]
        self._copies = dict([*newest, (copy.format, copy)])  # replaced whole, so concurrent callers need no lock


def _narrowest(values: Array) -> str | None:
    """Return the smallest type that holds every value exactly, or None if all values are 1."""
    if values.dtype.kind == "c":
        return loadable(values.dtype.name)

    def holds(test: Callable[[Array], Array]) -> bool:
        return bool(test(values[:1024]).all()) and all(by_chunks(lambda part: test(values[part]).all(), len(values)))

    if holds(lambda part: part == 1):
        return None
    for candidate in ("uint8", "uint16", "float32"):
        is_narrower = np.dtype(candidate).itemsize < values.itemsize
        if is_narrower and (candidate != "float32" or values.dtype.kind == "f") and holds(partial(_fit, candidate)):
            return candidate
    return loadable(values.dtype.name)


def _fit(dtype: str, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(values.astype(dtype) == values)


def loadable(dtype: str) -> str:
    """Return `dtype` if kernels can load it, and otherwise the nearest type that they can."""
    return _STAND_INS.get(dtype, dtype)
